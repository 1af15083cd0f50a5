//! Keeping a prompt text, on its way through a terminal and a CLI's input box.

/// Line ends become `\n`. Any other control character but tab would be a key, so it becomes its
/// picture, such as `␛`.
pub fn without_keys(text: &str) -> String {
    let picture = |c: char| match c {
        '\n' | '\t' => c,
        '\r' => '\n',
        '\0'..='\x1f' => char::from_u32(0x2400 + u32::from(c)).unwrap_or(char::REPLACEMENT_CHARACTER),
        '\x7f' => '␡',
        _ if c.is_control() => char::REPLACEMENT_CHARACTER,
        _ => c,
    };
    text.replace("\r\n", "\n").chars().map(picture).collect()
}

/// As a CLI that drops invisible characters will read it.
pub fn visible(text: &str) -> String {
    let is_invisible = |c: char| {
        matches!(
            c,
            '\u{ad}'
                | '\u{34f}'
                | '\u{61c}'
                | '\u{115f}'
                | '\u{1160}'
                | '\u{17b4}'
                | '\u{17b5}'
                | '\u{3164}'
                | '\u{feff}'
                | '\u{ffa0}'
        ) || matches!(c, '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}')
            || matches!(c, '\u{fe00}'..='\u{fe0f}' | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
    };
    text.replace(is_invisible, "")
}

/// Whether a CLI might take a paste of it for a file that was dragged onto its window.
pub fn may_be_dropped_file(text: &str) -> bool {
    // A longer paste is shown as one placeholder, and is not searched for paths.
    const LONGEST: usize = 450;
    text.len() < LONGEST && !text.trim().contains('\n') && text.contains(['/', '.'])
}

/// Whether it starts like `/help`, as opposed to `/etc/hosts` or `// note`.
pub fn starts_with_command(text: &str) -> bool {
    let text = visible(text);
    let word = text.split_whitespace().next().and_then(|word| word.strip_prefix('/'));
    word.is_some_and(|name| !name.contains('/') && !name.starts_with('*'))
}

/// Puts a backslash before each `@` that `is_mention` says the CLI would act on. It is given the character
/// before the `@`, and the text after it.
pub fn escape_mentions(text: &str, is_mention: impl Fn(Option<char>, &str) -> bool) -> String {
    // No path is longer, and a text that is all `@` should not take quadratic time.
    const LOOK_AHEAD: usize = 1024;
    let mut escaped = String::with_capacity(text.len());
    let mut before = None;
    for (at, c) in text.char_indices() {
        if c == '@' && before != Some('\\') {
            let after = &text[at + 1..];
            if is_mention(before, &after[..after.floor_char_boundary(LOOK_AHEAD)]) {
                escaped.push('\\');
            }
        }
        escaped.push(c);
        before = Some(c);
    }
    escaped
}

/// A last space keeps Enter from choosing a completion, or from being escaped by a backslash. CLIs trim it.
pub fn submittable(text: &str) -> String {
    format!("{} ", text.trim_end())
}
