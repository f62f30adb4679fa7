//! Takes one line of the text form apart. Spaces between tokens are ignored.

/// Why a line was refused.
pub(super) type Parsed<T> = Result<T, String>;

/// The rest of a line.
#[derive(Clone, Copy)]
pub(super) struct Tokens<'a>(pub(super) &'a str);

impl<'a> Tokens<'a> {
    pub(super) fn unexpected<T>(&self, expected: &str) -> Parsed<T> {
        Err(format!("expected {expected}, but found {:?}", self.0.trim().chars().take(20).collect::<String>()))
    }

    /// Whether `token` comes next. A keyword must be a whole word.
    pub(super) fn sees(mut self, token: &str) -> bool {
        self.eat(token)
    }

    /// Takes `token` if it comes next.
    pub(super) fn eat(&mut self, token: &str) -> bool {
        let rest = self.0.trim_start().strip_prefix(token);
        let rest = rest.filter(|rest| !(token.ends_with(is_in_word) && rest.starts_with(is_in_word)));
        rest.map(|rest| self.0 = rest).is_some()
    }

    pub(super) fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { self.unexpected(&format!("`{token}`")) }
    }

    fn take(&mut self, belongs: fn(char) -> bool, what: &str) -> Parsed<&'a str> {
        let text = self.0.trim_start();
        match text.find(|letter| !belongs(letter)).unwrap_or(text.len()) {
            0 => self.unexpected(what),
            end => {
                self.0 = &text[end..];
                Ok(&text[..end])
            }
        }
    }

    /// Letters, digits and underscores.
    pub(super) fn word(&mut self) -> Parsed<&'a str> {
        self.take(is_in_word, "a name")
    }

    /// The text of an element of any type.
    pub(super) fn number(&mut self) -> Parsed<&'a str> {
        self.take(|letter| is_in_word(letter) || "+-.".contains(letter), "a number")
    }

    /// A quoted string, with the escapes that Rust's `{:?}` writes.
    pub(super) fn string(&mut self) -> Parsed<String> {
        self.expect("\"")?;
        let (mut letters, mut string) = (self.0.chars(), String::new());
        loop {
            let letter = match letters.next() {
                Some('"') => break,
                Some('\\') => unescaped(&mut letters),
                letter => letter,
            };
            string.push(letter.ok_or("a string is malformed")?);
        }
        self.0 = letters.as_str();
        Ok(string)
    }
}

fn unescaped(letters: &mut std::str::Chars) -> Option<char> {
    match letters.next()? {
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        '0' => Some('\0'),
        'u' => {
            let digits: String = letters.skip(1).take_while(|&letter| letter != '}').collect();
            char::from_u32(u32::from_str_radix(&digits, 16).ok()?)
        }
        letter => Some(letter),
    }
}

fn is_in_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}
