//! Escapes a prompt, so that neither the terminal nor the CLI takes any of it as a key, a command or a file.

/// Line ends become `\n`. Any other control character but tab would be a key, so it becomes its
/// picture, such as `␛`.
pub fn replace_control_chars(text: &str) -> String {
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

/// The text as a CLI that drops invisible characters will read it.
pub fn visible(text: &str) -> String {
    let is_invisible = |c: char| {
        matches!(u32::from(c), 0xad | 0x34f | 0x61c | 0x115f | 0x1160 | 0x17b4 | 0x17b5 | 0x180b..=0x180f
            | 0x200b..=0x200f | 0x202a..=0x202e | 0x2060..=0x206f | 0x3164 | 0xfe00..=0xfe0f | 0xfeff | 0xffa0
            | 0xfff0..=0xfffb | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff)
    };
    text.replace(is_invisible, "")
}

/// Whether a CLI might take a paste of `text` for a file that was dragged onto its window.
pub fn may_be_dropped_file(text: &str) -> bool {
    // A longer paste is shown as one placeholder, and is not searched for paths.
    const LONGEST: usize = 450;
    text.len() < LONGEST && !text.trim().contains('\n') && text.contains(['/', '.'])
}

/// Whether `text` starts like `/help`, as opposed to `/etc/hosts` or `// note`.
pub fn starts_with_command(text: &str) -> bool {
    let text = visible(text);
    let word = text.split_whitespace().next().and_then(|word| word.strip_prefix('/'));
    word.is_some_and(|name| !name.contains('/') && !name.starts_with('*'))
}

/// Puts a backslash before each `@` that `is_mention` says the CLI would act on. `is_mention` gets the
/// character before the `@`, and the text after it.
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

/// A trailing space keeps Enter from choosing a completion, or from being escaped by a backslash. CLIs trim it.
pub fn with_trailing_space(text: &str) -> String {
    format!("{} ", text.trim_end())
}
