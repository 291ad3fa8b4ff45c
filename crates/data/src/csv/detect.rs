//! Finds a schema's columns in one file.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use super::breaks::Joined;
use super::head::RowKind;
use super::syntax::Syntax;
use super::{Cells, CsvSchema, Head, Layout};
use crate::files::{Form, Remark, Source, Text};
use crate::names::{ColumnIndex, fold, is_number};
use crate::{DataError, Files, Labels, number};

/// How far to look for line breaks in cells: an equal share for each file, but at least the second.
const SEARCHED_BYTES: u64 = 256 << 20;
const SEARCHED_BYTES_PER_FILE: u64 = 1 << 20;

/// The columns that every file must have.
pub(super) struct Wanted {
    schema: CsvSchema,
    /// Empty if labels are unused.
    labels: Vec<String>,
    features: Vec<String>,
    named: Vec<String>,
    /// All of those, folded.
    needed: HashSet<String>,
}

impl Wanted {
    pub fn new(schema: &CsvSchema, labels: Labels, named: &[String]) -> Wanted {
        let labels = if labels == Labels::Required { schema.labels.clone() } else { Vec::new() };
        let features = Vec::from_iter(schema.features.iter().map(|feature| feature.name.clone()));
        let needed = labels.iter().chain(&features).chain(named).map(|name| fold(name)).collect();
        Wanted { schema: schema.clone(), labels, features, named: named.to_vec(), needed }
    }

    /// Also puts each of the file's rows on one line, and makes them begin below its header.
    pub fn find_in(&self, files: &mut Files, file: usize) -> Result<Layout, DataError> {
        let syntax = self.schema.syntax();
        if let Source { form: Form::Messages { .. }, path, .. } = &files.sources[file] {
            return self.of_messages(path, &syntax);
        }
        let (head, layout) = join_lines(files, file, &syntax, |head| self.guess(head))?;
        let (layout, source) = (self.bind(&head, layout)?, &mut files.sources[file]);
        if head.lines.is_empty() {
            return Ok(layout);
        }
        source.rows_start = layout.rows_start;
        let used = [&layout.label_cells[..], &layout.feature_cells, &layout.named_cells].concat();
        let used = layout.own_cells(&used);
        source.use_cells(|cell| used.contains(&cell));
        if file == 0 && self.schema.key_rule.is_text() {
            self.note_whole_numbers(&head, &layout, source);
        }
        Ok(layout)
    }

    /// Also gives the text back, with each row on one line.
    pub fn find_in_stream(
        &self,
        text: Text<'static>,
    ) -> Result<(Text<'static>, Layout), DataError> {
        let (syntax, (start, mut text)) = (self.schema.syntax(), Head::fork(text)?);
        let head = Head::read(start, &syntax, true)?;
        let layout = self.bind(&head, self.guess(&head))?;
        if layout.is_delimited() && syntax.may_break_lines() {
            text.reader = Box::new(Joined::new(
                text.reader,
                &text.path,
                (&layout.delimiter, layout.width),
                &syntax,
            ));
        }
        Ok((text, layout))
    }

    /// A pass may hold one message, and that a bad one. So the job says all, and the rows nothing.
    fn of_messages(&self, path: &Path, syntax: &Syntax) -> Result<Layout, DataError> {
        let columns = self.schema.columns.clone();
        let head = Head {
            path: path.into(),
            lines: Vec::new(),
            kind: if columns.is_some() { RowKind::Delimited } else { RowKind::Object },
            delimiters: syntax.delimiters(),
            quoting: syntax.quoting,
        };
        self.find_cells(
            &head,
            Layout::named(&head, &head.delimiters[0], columns.unwrap_or_default()),
        )
    }

    fn guess(&self, head: &Head) -> Layout {
        if head.lines.is_empty() {
            return Layout::default();
        }
        let layout = Layout::from_header(head, &self.needed);
        match &self.schema.columns {
            Some(columns) if layout.is_delimited() && !self.is_convinced_by(&layout) => {
                let mut shapes = vec![columns.clone()];
                if self.labels.is_empty() {
                    let is_label =
                        |name: &str| self.schema.labels.iter().any(|l| fold(l) == fold(name));
                    shapes.push(columns.iter().filter(|name| !is_label(name)).cloned().collect());
                }
                Layout::headerless(head, &shapes)
            }
            _ => layout,
        }
    }

    fn bind(&self, head: &Head, layout: Layout) -> Result<Layout, DataError> {
        if head.lines.is_empty() { Ok(layout) } else { self.find_cells(head, layout) }
    }

    fn find_cells(&self, head: &Head, mut layout: Layout) -> Result<Layout, DataError> {
        layout.provide(head, self.labels.iter().chain(&self.features).chain(&self.named));
        let columns = ColumnIndex::in_file(&layout.names, &head.path);
        layout.label_cells = columns.find_all(&self.labels)?;
        layout.feature_cells = columns.find_all(&self.features)?;
        layout.named_cells = columns.find_all(&self.named)?;
        Ok(layout)
    }

    /// A data frame writes the ids of a column with gaps as `17.0`, and of one without as `17`.
    fn note_whole_numbers(&self, head: &Head, layout: &Layout, source: &Source) {
        let mut cells = Cells::default();
        let rows = head.lines.iter().filter(|line| line.next > layout.rows_start);
        let found = rows.into_iter().find_map(|row| {
            layout.split(&row.text, &mut cells).ok()?;
            let features = self.schema.features.iter().zip(&layout.feature_cells);
            features.filter(|(feature, _)| !feature.is_number()).find_map(|(feature, &cell)| {
                Some((&feature.name, number::id(cells.get(cell).strip_suffix(b".0")?)?))
            })
        });
        if let Some((name, id)) = found
            && source.is_first_mention(Remark::WholeNumbers)
        {
            tracing::warn!(
                "{}: column `{name}` holds `{id}.0`, which to a model of an earlier release is not \
                 the category `{id}`; write it one way in all the data, or train a new model",
                head.path.display()
            );
        }
    }

    /// Whether the file has a header although `columns` says there is none. Names such as `0` and
    /// `1` prove nothing, since a row could hold them.
    fn is_convinced_by(&self, layout: &Layout) -> bool {
        let found: HashSet<_> = layout.names.iter().map(|name| fold(name)).collect();
        self.needed.is_subset(&found) && self.needed.iter().any(|name| !is_number(name.as_bytes()))
    }
}

/// Puts each row of one file on one line, if it is not. Gives its head then, and the layout that
/// `guess` makes of it.
pub(super) fn join_lines(
    files: &mut Files,
    file: usize,
    syntax: &Syntax,
    guess: impl Fn(&Head) -> Layout,
) -> Result<(Head, Layout), DataError> {
    let searched = (SEARCHED_BYTES / files.sources.len() as u64).max(SEARCHED_BYTES_PER_FILE);
    let source = &mut files.sources[file];
    if source.form == Form::Lines && syntax.may_break_lines() {
        if source.joined.get().is_none() {
            let layout = guess(&Head::read(source.text()?, syntax, true)?);
            let searched = if syntax.multiline == Some(true) { u64::MAX } else { searched };
            let search = Joined::new(
                source.text()?.reader.take(searched),
                &source.path,
                (&layout.delimiter, layout.width),
                syntax,
            );
            let mut joined = None;
            if layout.kind == RowKind::Delimited
                && search.finds_a_break().map_err(DataError::io(&source.path))?
            {
                tracing::info!("{}: quoted cells hold line breaks", source.path.display());
                let text = Joined::new(
                    source.text()?.reader,
                    &source.path,
                    (&layout.delimiter, layout.width),
                    syntax,
                );
                joined = Some(source.with_joined_lines(text, &mut files.spool.lock())?);
            }
            source.joined.get_or_init(|| joined);
        }
        if let Some(joined) = source.joined.get().cloned().flatten() {
            *source = joined;
        }
    }
    let head = Head::read(source.text()?, syntax, false)?;
    let layout = guess(&head);
    Ok((head, layout))
}
