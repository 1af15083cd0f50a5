//! Which parser a program gets, and the arguments that it is started with.

use super::*;

#[test]
fn the_parser_follows_the_program_and_its_version() {
    let names = ["claude", "/opt/bin/codex", "gemini", "python3"]
        .map(|program| ParserKind::for_program(program).name);
    assert_eq!(names, ["claude-code", "codex", "gemini", "generic"]);
    for (version, has_hook) in
        [("2.1.151 (Claude Code)", false), ("2.1.152", true), ("2.10.0", true), ("", true)]
    {
        assert_eq!(
            start("claude-code", version).files[0].1.contains("MessageDisplay"),
            has_hook,
            "{version}"
        );
    }
}

#[test]
fn codex_gets_only_what_its_version_takes() {
    for (version, has_flag, typed) in
        [("0.155.1", false, " \\!ls "), ("0.156.0", true, " \\!ls "), ("0.177.3", true, " !ls ")]
    {
        let Invocation { mut parser, args, .. } = start("codex", version);
        assert_eq!(args.contains(&"--no-daemon".into()), has_flag, "{version}");
        assert_eq!(parser.escape_prompt("!ls", &Project), typed, "{version}");
    }
}

#[test]
fn a_cli_that_is_too_old_is_refused_with_both_versions() {
    for (parser, version, oldest) in [("claude", "2.1.147", "2.1.148"), ("codex", "0.132.0", "0.133.0")] {
        let why = try_start(parser, version, &Spec::default()).err().unwrap().to_string();
        assert!(why.contains(version) && why.contains(oldest), "{why}");
        assert!(try_start(parser, oldest, &Spec::default()).is_ok());
    }
}
