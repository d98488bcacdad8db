//! Whisper's timestamps: the tokens at the end of its vocabulary, which count the encoder's
//! positions. One opens each segment of text, and one closes it.

use crate::generate::log_sum_exp;

const BANNED: f32 = f32::NEG_INFINITY;

#[derive(Clone, Copy, Debug)]
pub(super) struct Timestamps {
    /// The token for no time at all. The one before it turns timestamps off.
    pub first: u32,
    /// The first token that is not text.
    pub end_of_text: u32,
    /// The last position at which the first segment may open.
    pub latest_start: Option<usize>,
}

/// Some tokens, between two positions of the encoder.
pub(super) struct Span<'a> {
    pub tokens: &'a [u32],
    pub start: usize,
    pub end: usize,
}

impl Timestamps {
    fn position(self, token: u32) -> Option<usize> {
        token.checked_sub(self.first).map(|position| position as usize)
    }

    /// Bans what may not follow the `new` tokens: timestamps come in pairs, and never go back.
    pub fn constrain(self, new: &[u32], scores: &mut [f32]) {
        let (text, stamps) = scores.split_at_mut(self.first as usize);
        text[self.first as usize - 1] = BANNED;
        let mut latest = new.iter().rev().map(|&token| self.position(token));
        let last = latest.next().flatten();
        let follows_text = latest.next().is_some_and(|position| position.is_none());
        let earliest = match last {
            // A segment has closed, so another opens, or all ends.
            Some(position) if follows_text => {
                for score in text.iter_mut().take(self.end_of_text as usize) {
                    *score = BANNED;
                }
                position
            }
            Some(_) => stamps.len(),
            None => new.iter().rev().find_map(|&token| self.position(token)).map_or(0, |at| at + 1),
        };
        for score in stamps.iter_mut().take(earliest) {
            *score = BANNED;
        }
        if new.is_empty() {
            text.fill(BANNED);
            let allowed = self.latest_start.map_or(usize::MAX, |latest| latest.saturating_add(1));
            for score in stamps.iter_mut().skip(allowed) {
                *score = BANNED;
            }
        }
        // Time is spread over many tokens, so they compete with text as one.
        let together = log_sum_exp(stamps);
        if text.iter().all(|&score| score < together) {
            text.fill(BANNED);
        }
    }

    /// What a later window is told of a segment: not a token after the timestamp that closes it.
    pub fn recalled(self, tokens: &[u32]) -> &[u32] {
        match tokens {
            [_, .., closing, _] if *closing >= self.first => &tokens[..tokens.len() - 1],
            _ => tokens,
        }
    }

    /// The segments of what was written about a window of `positions`; and where the next window
    /// starts, if that is before this one's end. A segment that has not closed is left for it.
    pub fn split(self, tokens: &[u32], positions: usize) -> (Vec<Span<'_>>, Option<usize>) {
        let at = |index: usize| self.position(tokens[index]);
        let len = tokens.len();
        let mut ends: Vec<_> =
            (1..len).filter(|&i| at(i - 1).is_some() && at(i).is_some()).collect();
        if ends.is_empty() {
            let last = (0..len).rev().find_map(at).filter(|&position| position > 0);
            return (vec![Span { tokens, start: 0, end: last.unwrap_or(positions) }], None);
        }
        let is_whole = at(len - 1).is_some() && at(len - 2).is_none();
        if is_whole {
            ends.push(len);
        }
        let mut spans = Vec::new();
        let mut first = 0;
        let last = ends[ends.len() - 1];
        for end in ends {
            let [start, finish] = [first, end - 1].map(|index| at(index).unwrap_or(0));
            // The last also takes the timestamp that opens the segment which is left.
            let extra = usize::from(end == last && !is_whole);
            spans.push(Span { tokens: &tokens[first..end + extra], start, end: finish });
            first = end;
        }
        let resume = if is_whole { None } else { at(first - 1).filter(|&position| position > 0) };
        (spans, resume)
    }
}
