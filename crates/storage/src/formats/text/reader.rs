//! Reads a file of lines, a split at a time, and says on which line a flaw is.
//!
//! A split does not know the number of its first line. Lines are counted as they are read, and the
//! splits that others read are counted only when a flaw is to be reported.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use nyala_functions::Context;
use parking_lot::Mutex;

use super::dialect::{Dialect, LineEnd};
use super::split::{SPLIT_BYTES, first_read, read_split, split_count};
use super::stream::TextStream;
use crate::formats::cells::Parsed;
use crate::formats::reader::{Input, RangedFile, WindowReader};
use crate::formats::{Decoded, Flaw, FlawKind, FormatError, Origin, Problem, Window};
use crate::{DataFile, Result};

/// A flaw is placed by its byte offset, rather than read more splits than this to find its line.
const MAX_COUNTED_SPLITS: usize = 256;

/// Finds the values in lines.
pub(crate) trait LineParser: Clone + Send + Sync + 'static {
    const SKIPS_BLANK_LINES: bool = false;

    /// Refuses a file whose first lines show that it is of another kind.
    fn check_start(_text: &[u8]) -> Result<(), Problem> {
        Ok(())
    }

    /// Takes the text in which the coming lines lie.
    fn load(&mut self, text: Bytes);

    /// Makes these lines the window. Gives their number, and a flaw if a line has one.
    fn divide(&mut self, lines: impl Iterator<Item = Range<usize>>) -> (usize, Option<Flaw>);

    fn parse(&self, position: usize, window: Window, origin: Origin) -> Result<Parsed, Problem>;

    /// Beside the text.
    fn held_bytes(&self) -> usize;
}

pub(super) struct LineFile<P> {
    dialect: Dialect,
    parser: P,
    split_count: usize,
    /// By split, where known.
    line_counts: Mutex<HashMap<usize, usize>>,
}

impl<P: LineParser> LineFile<P> {
    pub fn open(
        file: &DataFile,
        dialect: Dialect,
        parser: P,
    ) -> Result<Arc<dyn RangedFile>, Problem> {
        let split_count = split_count(&dialect, &file.url, file.bytes)?;
        Ok(Arc::new(Self { dialect, parser, split_count, line_counts: Mutex::default() }))
    }

    async fn read_split(&self, input: &dyn Input, split: usize) -> Result<(Bytes, u64)> {
        let DataFile { url, bytes, .. } = input.file();
        read_split(&self.dialect, url, *bytes, split, |range| input.read_one(range)).await
    }

    /// `None` if counting them would take too long.
    async fn lines_before(&self, input: &dyn Input, split: usize) -> Result<Option<usize>> {
        let is_uncounted = |earlier: &usize| !self.line_counts.lock().contains_key(earlier);
        let uncounted: Vec<_> = (0..split).filter(is_uncounted).collect();
        if uncounted.len() > MAX_COUNTED_SPLITS {
            return Ok(None);
        }
        for earlier in uncounted {
            let (text, _) = self.read_split(input, earlier).await?;
            let count = self.dialect.line_count(&text);
            self.line_counts.lock().insert(earlier, count);
            tokio::task::yield_now().await;
        }
        let counts = self.line_counts.lock();
        let in_splits: usize = (0..split).map(|earlier| counts[&earlier]).sum();
        Ok(Some(self.dialect.header_lines + in_splits))
    }
}

impl<P: LineParser> RangedFile for LineFile<P> {
    fn range_count(&self) -> usize {
        self.split_count
    }

    fn first_read(&self, file: &DataFile, split: usize) -> Option<Range<u64>> {
        first_read(&self.dialect, &file.url, file.bytes, split)
    }

    fn reader(self: Arc<Self>, split: usize) -> Box<dyn WindowReader> {
        Box::new(LineReader {
            parser: self.parser.clone(),
            file: self,
            split,
            is_started: false,
            stream: None,
            text: Bytes::new(),
            text_offset: 0,
            window_start: Place::default(),
            next: Place::default(),
            flaws: Vec::new(),
            reported: HashSet::new(),
        })
    }
}

struct LineReader<P> {
    file: Arc<LineFile<P>>,
    parser: P,
    split: usize,
    is_started: bool,
    /// The rest of a file that cannot be split.
    stream: Option<TextStream>,
    text: Bytes,
    text_offset: u64,
    window_start: Place,
    next: Place,
    flaws: Vec<Flaw>,
    reported: HashSet<FlawKind>,
}

#[derive(Clone, Copy, Default)]
struct Place {
    /// In the current text.
    byte: usize,
    /// How many lines of the split come before it.
    line: usize,
}

/// The lines that are rows, from `place` on. It moves past each one that is taken.
fn rows<P: LineParser>(
    dialect: &Dialect,
    text: &[u8],
    place: &mut Place,
) -> impl Iterator<Item = Range<usize>> {
    let lines = std::iter::from_fn(move || {
        let start = Some(place.byte).filter(|&start| start < text.len())?;
        let unterminated = LineEnd { text: text.len(), next: text.len() };
        let end = dialect.line_end(text, start).unwrap_or(unterminated);
        *place = Place { byte: end.next, line: place.line + 1 };
        Some(start..end.text)
    });
    lines.filter(move |line| !P::SKIPS_BLANK_LINES || !text[line.clone()].trim_ascii().is_empty())
}

impl<P: LineParser> LineReader<P> {
    /// Reads the lines of the split, or the next of a stream. False if there are no more.
    async fn fetch(&mut self, input: &dyn Input) -> Result<bool> {
        let (dialect, DataFile { url, bytes, .. }) = (&self.file.dialect, input.file());
        let is_first = !std::mem::replace(&mut self.is_started, true);
        if is_first {
            self.stream = TextStream::new(dialect, url, *bytes)?;
        }
        let next = match &mut self.stream {
            Some(stream) => stream.next_lines(dialect, url, |range| input.read_one(range)).await?,
            None if is_first => Some(self.file.read_split(input, self.split).await?),
            None => None,
        };
        let Some((text, offset)) = next else { return Ok(false) };
        if is_first && self.split == 0 {
            P::check_start(&text).map_err(|problem| FormatError::file(url, problem))?;
        }
        self.parser.load(text.clone());
        (self.text, self.text_offset, self.next.byte) = (text, offset, 0);
        Ok(true)
    }

    fn held_bytes(&self) -> usize {
        let stream_bytes = self.stream.as_ref().map_or(0, TextStream::held_bytes);
        self.text.len() + self.parser.held_bytes() + stream_bytes
    }

    async fn place_of(&mut self, input: &dyn Input, row: usize) -> Result<String> {
        let mut after = self.window_start;
        let line = rows::<P>(&self.file.dialect, &self.text, &mut after).nth(row);
        Ok(match self.file.lines_before(input, self.split).await? {
            Some(before) => format!("on line {}", before + after.line),
            None => {
                let offset = self.text_offset + line.unwrap_or_default().start as u64;
                format!("on the line at byte {offset}")
            }
        })
    }
}

#[async_trait]
impl<P: LineParser> WindowReader for LineReader<P> {
    async fn advance(&mut self, input: &dyn Input, max_rows: usize) -> Result<usize> {
        loop {
            self.window_start = self.next;
            let lines = rows::<P>(&self.file.dialect, &self.text, &mut self.next);
            let (count, flaw) = self.parser.divide(lines.take(max_rows));
            if count > 0 {
                self.flaws.extend(flaw);
                input.hold(self.held_bytes())?;
                return Ok(count);
            }
            if !self.fetch(input).await? {
                self.file.line_counts.lock().insert(self.split, self.next.line);
                return Ok(0);
            }
        }
    }

    fn read(
        &mut self,
        position: usize,
        window: Window,
        origin: Origin,
    ) -> Result<Decoded, Problem> {
        let Parsed { array, bad } = self.parser.parse(position, window, origin)?;
        self.flaws.extend(bad.map(|bad| bad.into_flaw(window, origin)));
        Ok(Decoded::Plain(array))
    }

    async fn report(&mut self, input: &dyn Input, context: &Context) -> Result<()> {
        let url = &input.file().url;
        for flaw in std::mem::take(&mut self.flaws) {
            let is_first = self.reported.insert(flaw.kind());
            if (is_first || flaw.is_fatal) && !flaw.is_known(url, context) {
                let counted_bytes = if self.split > 0 { SPLIT_BYTES as usize } else { 0 };
                input.hold(self.held_bytes() + counted_bytes)?;
                let place = self.place_of(input, flaw.row).await?;
                flaw.report(url, &place, context)?;
            }
        }
        Ok(())
    }
}
