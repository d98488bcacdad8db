//! From `Batch, 4 * (Seq + 1), VOCAB, _` to types. Every token made here takes the span of the one
//! that it stands for, so that errors point into the user's text.

use proc_macro::{Delimiter, Group, Ident, Literal, Span, TokenStream, TokenTree};

use crate::PLAIN;

type Parsed = Result<TokenStream, (Span, &'static str)>;

pub struct Parser {
    /// The path of `rushlight-shape`.
    krate: TokenStream,
    /// What is left to read, the last first.
    rest: Vec<TokenTree>,
}

pub fn expand(input: TokenStream, read: fn(&mut Parser) -> Parsed) -> TokenStream {
    let mut tokens = input.into_iter();
    let krate = tokens.by_ref().take_while(|token| !is_mark(token, ';')).collect();
    let parser = Parser { krate, rest: Vec::new() };
    parser.whole(tokens.collect(), read).unwrap_or_else(|(span, message)| {
        let message = TokenTree::from(Literal::string(message)).into();
        parser.fill("::core::compile_error! { # }", span, [message])
    })
}

impl Parser {
    pub fn shape(&mut self) -> Parsed {
        let mut dims = TokenStream::new();
        while let Some(span) = self.rest.last().map(TokenTree::span) {
            let dim = self.dim()?;
            dims.extend(self.fill("#,", span, [dim]));
            if self.take(&[',']).is_none() {
                break;
            }
        }
        Ok(self.fill("(#)", Span::call_site(), [dims]))
    }

    pub fn dim(&mut self) -> Parsed {
        self.chain(&['+', '-'], |parser| parser.chain(&['*', '/'], Self::atom))
    }

    pub fn declarations(&mut self) -> Parsed {
        let mut declarations = TokenStream::new();
        while !self.rest.is_empty() {
            let declaration = self.until(&[',']);
            declarations.extend(self.fill("@::__declare! { # }", Span::call_site(), [declaration]));
            self.take(&[',']);
        }
        Ok(declarations)
    }

    /// Reads all of `tokens`.
    fn whole(&self, tokens: TokenStream, read: fn(&mut Self) -> Parsed) -> Parsed {
        let mut parser = Self { krate: self.krate.clone(), rest: tokens.into_iter().collect() };
        parser.rest.reverse();
        let parsed = read(&mut parser)?;
        match parser.rest.last() {
            Some(extra) => {
                Err((extra.span(), "expected `+`, `-`, `*`, `/` or the dimension's end"))
            }
            None => Ok(parsed),
        }
    }

    fn chain(&mut self, marks: &[char], operand: fn(&mut Self) -> Parsed) -> Parsed {
        let mut left = operand(self)?;
        while let Some((mark, span)) = self.take(marks) {
            let template = match mark {
                '+' => "<# as @::AddTo<#>>::Output",
                '-' => "<# as @::Subtract<#>>::Output",
                '*' => "<# as @::Multiply<#>>::Output",
                _ => "<# as @::DivideBy<#>>::Output",
            };
            let right = operand(self)?;
            left = self.fill(template, span, [left, right]);
        }
        Ok(left)
    }

    fn atom(&mut self) -> Parsed {
        const EXPECTED: &str = "expected a dimension: a number, a constant, a type or `_`";
        match self.rest.pop().ok_or((Span::call_site(), EXPECTED))? {
            TokenTree::Literal(literal) => self.number(&literal),
            TokenTree::Ident(word) if word.to_string() == "_" => {
                Ok(self.fill("@::Dyn", word.span(), []))
            }
            TokenTree::Ident(word) if word.to_string() == "type" => Ok(self.path()),
            TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
                Ok(self.constant(group.stream(), group.span()))
            }
            TokenTree::Group(group) if group.delimiter() != Delimiter::Bracket => {
                self.whole(group.stream(), Self::dim)
            }
            first if matches!(first, TokenTree::Ident(_)) || is_any(&first, &[':', '<']) => {
                self.rest.push(first);
                let path = self.path();
                Ok(match path.clone().into_iter().last() {
                    Some(TokenTree::Ident(last)) if names_constant(&last) => {
                        self.constant(path, last.span())
                    }
                    _ => path,
                })
            }
            other => Err((other.span(), EXPECTED)),
        }
    }

    fn path(&mut self) -> TokenStream {
        self.until(&[',', '+', '-', '*', '/'])
    }

    /// The tokens up to the next of `marks` that is outside angle brackets.
    fn until(&mut self, marks: &[char]) -> TokenStream {
        let mut path = TokenStream::new();
        let mut depth = 0;
        while let Some(token) = self.rest.pop_if(|token| depth > 0 || !is_any(token, marks)) {
            depth += i32::from(is_mark(&token, '<')) - i32::from(is_mark(&token, '>'));
            path.extend([token]);
        }
        path
    }

    fn number(&self, literal: &Literal) -> Parsed {
        let digits = literal.to_string().trim_end_matches("usize").replace('_', "");
        let Some(mut lead) = digits.parse::<u64>().ok().filter(|&size| size < 1000_u64.pow(4))
        else {
            return Err((literal.span(), "a size is a whole decimal number of up to 12 digits"));
        };
        let mut groups = String::new();
        let plain = lead < PLAIN;
        while !plain && lead >= 1000 {
            groups = format!(", @::digits::_{:03}{groups}", lead % 1000);
            lead /= 1000;
        }
        Ok(self.fill(&format!("@::Fixed<{lead}{groups}>"), literal.span(), []))
    }

    fn constant(&self, value: TokenStream, span: Span) -> TokenStream {
        let groups = [3, 2, 1, 0].map(|at| format!("{{ @::__private::group(#, {at}) }}"));
        let template = format!("@::__private::FromGroups<{}>", groups.join(","));
        self.fill(&template, span, [(); 4].map(|()| value.clone()))
    }

    fn take(&mut self, marks: &[char]) -> Option<(char, Span)> {
        match self.rest.pop_if(|token| is_any(token, marks))? {
            TokenTree::Punct(mark) => Some((mark.as_char(), mark.span())),
            _ => None,
        }
    }

    /// `template`, with the crate's path for each `@` and the next of `parts` for each `#`.
    fn fill<const N: usize>(
        &self,
        template: &str,
        span: Span,
        parts: [TokenStream; N],
    ) -> TokenStream {
        let template = template.replace('#', " # ").replace('@', " @ ");
        let tokens = template.parse().expect("templates are valid tokens");
        self.substitute(tokens, span, &mut parts.into_iter())
    }

    fn substitute(
        &self,
        template: TokenStream,
        span: Span,
        parts: &mut dyn Iterator<Item = TokenStream>,
    ) -> TokenStream {
        let filled = template.into_iter().map(|token| {
            let mut token = match token {
                _ if is_mark(&token, '#') => return parts.next().expect("a part for each `#`"),
                _ if is_mark(&token, '@') => {
                    let placed = |mut token: TokenTree| {
                        token.set_span(token.span().located_at(span));
                        token
                    };
                    return self.krate.clone().into_iter().map(placed).collect();
                }
                TokenTree::Group(group) => {
                    let inner = self.substitute(group.stream(), span, parts);
                    Group::new(group.delimiter(), inner).into()
                }
                token => token,
            };
            token.set_span(span);
            TokenStream::from(token)
        });
        filled.collect()
    }
}

/// A macro sees only spelling, so Rust's conventions decide: `VOCAB` is a constant, while `Vocab`,
/// `V` and `V2` are types.
fn names_constant(word: &Ident) -> bool {
    let word = word.to_string();
    !word.contains(char::is_lowercase) && word.matches(char::is_uppercase).count() > 1
}

fn is_mark(token: &TokenTree, mark: char) -> bool {
    is_any(token, &[mark])
}

fn is_any(token: &TokenTree, marks: &[char]) -> bool {
    matches!(token, TokenTree::Punct(found) if marks.contains(&found.as_char()))
}
