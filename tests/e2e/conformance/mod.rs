//! One suite, run over every real CLI. What a CLI declares that it lacks must be refused instead.

mod clis;
mod format;
mod functions;
mod history;
mod mcp;
mod pool;
mod spares;
mod subject;
mod tools;
mod turns;

macro_rules! suite {
    ($($cli:ident),*) => {$(
        mod $cli {
            suite!($cli:
                turns::a_conversation_outlives_the_daemon_and_the_worker,
                turns::a_prompt_reaches_the_model_as_it_was_meant,
                turns::a_providers_refusal_is_the_right_error_after_few_tries,
                turns::a_lost_session_is_rebuilt,
                turns::logged_out_is_told_from_missing,
                tools::a_shell_tool_runs_in_the_sessions_directory,
                tools::lower_permissions_hold_whatever_the_settings_allow,
                tools::a_cancel_leaves_no_process_and_the_session_usable,
                format::a_structured_answer_fits_its_schema_or_fails,
                functions::a_turn_waits_for_its_results_through_a_restart,
                functions::a_turn_that_cannot_go_on_is_rebuilt_from_the_history,
                history::a_chat_is_resumed_and_an_edit_starts_afresh,
                spares::a_spare_serves_a_new_conversation_as_a_new_process_would,
                history::only_the_transcripts_of_implicit_sessions_expire,
                pool::it_works_in_a_container_with_the_hosts_login,
                mcp::each_transport_serves_one_turn_of_one_conversation,
                mcp::a_server_that_is_dead_slow_or_forbidden_is_not_passed_over
            );
        }
    )*};
    ($cli:ident: $($file:ident::$test:ident),*) => {$(
        #[test]
        fn $test() {
            if let Some(subject) = super::subject::Subject::prepare(super::clis::$cli) {
                super::$file::$test(subject);
            }
        }
    )*};
}

suite!(claude, claudish, codex, codex_with_a_catalogue_model, factory, gemini, kimi, opencode, pi);
