//! Streams the JSON objects of an import: one to a line, or all in one array. A line that starts with `#` or
//! `//` is a comment.

use futures_util::{Stream, StreamExt, stream};
use surehop_core::internal::JsonStrings;

use crate::lines::Line;

/// Each has the number of the line on which it begins.
pub fn of(lines: impl Stream<Item = Line>, longest: usize) -> impl Stream<Item = Line> {
    let mut splitter = Splitter { longest, array: None, last_line: 0 };
    lines
        .map(Some)
        .chain(stream::iter([None]))
        .flat_map(move |line| stream::iter(splitter.take(line)))
}

struct Splitter {
    longest: usize,
    /// While one is open.
    array: Option<Array>,
    last_line: u64,
}

#[derive(Default)]
struct Array {
    strings: JsonStrings,
    /// How many brackets are open inside it.
    depth: usize,
    item: String,
    item_starts_at: u64,
}

impl Splitter {
    /// `None` is the file's end.
    fn take(&mut self, line: Option<Line>) -> Vec<Line> {
        let bad = |number, problem: &str| Line { number, text: Err(problem.to_owned()) };
        let Some(line) = line else {
            let cut = self.array.take().map(|_| bad(self.last_line, "the array has no end"));
            return Vec::from_iter(cut);
        };
        self.last_line = line.number;
        let Ok(text) = line.text.as_deref().map(str::trim) else { return vec![line] };
        if text.starts_with('#') || text.starts_with("//") {
            return Vec::new();
        }
        let (mut array, inside) = match (self.array.take(), text.strip_prefix('[')) {
            (Some(array), _) => (array, text),
            (None, Some(inside)) => (Array::default(), inside),
            (None, None) => return vec![line],
        };
        let mut items = Vec::new();
        match array.read(inside, line.number, &mut items) {
            Some("") => {}
            Some(_) => items.push(bad(line.number, "something follows the array's end")),
            None if array.item.len() > self.longest => {
                let problem = format!("it is over the limit of {} bytes", self.longest);
                items.push(bad(array.item_starts_at, &problem));
            }
            None => self.array = Some(array),
        }
        items
    }
}

impl Array {
    /// Adds the items that end on this line. If the array ends too, it gives the rest of the line.
    fn read<'t>(&mut self, text: &'t str, number: u64, items: &mut Vec<Line>) -> Option<&'t str> {
        for (place, next) in text.char_indices().chain([(text.len(), '\n')]) {
            let is_structure = !self.strings.contain(next);
            if is_structure && self.depth == 0 && matches!(next, ',' | ']') {
                let item = Some(std::mem::take(&mut self.item)).filter(|item| !item.is_empty());
                items.extend(item.map(|item| Line { number: self.item_starts_at, text: Ok(item) }));
                if next == ']' {
                    return Some(&text[place + 1..]);
                }
                continue;
            }
            match next {
                '{' | '[' if is_structure => self.depth += 1,
                '}' | ']' if is_structure => self.depth = self.depth.saturating_sub(1),
                _ if self.item.is_empty() && next.is_whitespace() => continue,
                _ => {}
            }
            if self.item.is_empty() {
                self.item_starts_at = number;
            }
            self.item.push(next);
        }
        None
    }
}
