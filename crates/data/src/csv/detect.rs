//! Finds a schema's columns in one file.

use std::collections::HashSet;
use std::io::Read;

use super::breaks::Joined;
use super::{Cells, CsvSchema, Head, Layout};
use crate::files::{Form, Remark, Source};
use crate::names::{ColumnIndex, fold, is_number};
use crate::{DataError, Files, Labels, number};

/// How far to look for line breaks in cells: an equal share for each file, but at least the second.
const SEARCHED_BYTES: u64 = 256 << 20;
const SEARCHED_BYTES_PER_FILE: u64 = 1 << 20;

impl Layout {
    /// Also puts each of the file's rows on one line, and makes them begin below its header.
    pub fn detect(
        files: &mut Files,
        file: usize,
        schema: &CsvSchema,
        labels: Labels,
        named: &[String],
    ) -> Result<Layout, DataError> {
        let label_names = if labels == Labels::Required { &schema.labels[..] } else { &[] };
        let feature_names = || schema.features.iter().map(|feature| &feature.name);
        let needed: HashSet<_> =
            label_names.iter().chain(feature_names()).chain(named).map(|n| fold(n)).collect();

        let guess = |head: &Head| {
            if head.lines.is_empty() {
                return Layout::default();
            }
            let layout = Layout::from_header(head, &needed);
            match &schema.columns {
                Some(columns) if !head.is_parquet && !layout.is_convincing(&needed) => {
                    let mut shapes = vec![columns.clone()];
                    if labels == Labels::Unused {
                        let is_label =
                            |name: &str| schema.labels.iter().any(|l| fold(l) == fold(name));
                        shapes
                            .push(columns.iter().filter(|name| !is_label(name)).cloned().collect());
                    }
                    Layout::headerless(head, &shapes)
                }
                _ => layout,
            }
        };
        let (head, mut layout) =
            join_lines(files, file, schema.delimiter, schema.multiline, guess)?;
        if head.lines.is_empty() {
            return Ok(layout);
        }
        files.sources[file].rows_start = layout.rows_start;
        let columns = ColumnIndex::in_file(&layout.names, &head.path);
        layout.label_cells = columns.find_all(label_names)?;
        layout.feature_cells = columns.find_all(feature_names())?;
        layout.named_cells = columns.find_all(named)?;
        let used = [&layout.label_cells, &layout.feature_cells, &layout.named_cells];
        let used: HashSet<_> = used.into_iter().flatten().collect();
        files.sources[file].use_cells(|cell| used.contains(&cell));
        if file == 0 {
            layout.note_whole_numbers(&head, schema, &files.sources[file]);
        }
        Ok(layout)
    }

    /// A data frame writes the ids of a column with gaps as `17.0`, and of one without as `17`.
    fn note_whole_numbers(&self, head: &Head, schema: &CsvSchema, source: &Source) {
        let mut cells = Cells::default();
        let Some(row) = head.lines.iter().find(|line| line.next > self.rows_start) else { return };
        if self.split(&row.text, &mut cells).is_err() {
            return;
        }
        let features = schema.features.iter().zip(&self.feature_cells);
        let mut categories = features.filter(|(feature, _)| !feature.is_number());
        let found = categories.find_map(|(feature, &cell)| {
            Some((&feature.name, number::id(cells.get(cell).strip_suffix(b".0")?)?))
        });
        if let Some((name, id)) = found
            && source.is_first_mention(Remark::WholeNumbers)
        {
            tracing::warn!(
                "{}: column `{name}` holds `{id}.0`, which is not the same category as `{id}`; \
                 write it one way in all the data",
                head.path.display()
            );
        }
    }

    /// Whether this is a header although `columns` says there is none. Names such as `0` and `1`
    /// prove nothing, since a row could hold them.
    fn is_convincing(&self, needed: &HashSet<String>) -> bool {
        let found: HashSet<_> = self.names.iter().map(|name| fold(name)).collect();
        needed.is_subset(&found) && needed.iter().any(|name| !is_number(name.as_bytes()))
    }
}

/// Puts each row of one file on one line, if it is not. Gives its head then, and the layout that
/// `guess` makes of it.
pub(super) fn join_lines(
    files: &mut Files,
    file: usize,
    delimiter: Option<char>,
    multiline: Option<bool>,
    guess: impl Fn(&Head) -> Layout,
) -> Result<(Head, Layout), DataError> {
    let searched = (SEARCHED_BYTES / files.sources.len() as u64).max(SEARCHED_BYTES_PER_FILE);
    let source = &mut files.sources[file];
    if source.form == Form::Lines && multiline != Some(false) {
        if source.joined.get().is_none() {
            let delimiters = vec![guess(&Head::read(source.text()?, delimiter, true)?).delimiter];
            let searched = if multiline == Some(true) { u64::MAX } else { searched };
            let search = Joined::new(source.text()?.reader.take(searched), delimiters.clone());
            let mut joined = None;
            if search.finds_a_break().map_err(DataError::io(&source.path))? {
                tracing::info!("{}: quoted cells hold line breaks", source.path.display());
                let text = Joined::new(source.text()?.reader, delimiters);
                joined = Some(source.with_joined_lines(text, &mut files.spool.lock())?);
            }
            source.joined.get_or_init(|| joined);
        }
        if let Some(joined) = source.joined.get().cloned().flatten() {
            *source = joined;
        }
    }
    let head = Head::read(source.text()?, delimiter, false)?;
    let layout = guess(&head);
    Ok((head, layout))
}
