use std::collections::BTreeMap;

use oarlock_data::{CsvOptions, Dialect, Recipe, SlotKind};

/// How a line of text becomes a model's named inputs.
#[derive(Debug, Clone)]
pub struct Format(#[doc(hidden)] pub Recipe);

/// One input of the multislot and slot formats.
#[derive(Debug, Clone)]
pub struct Slot(oarlock_data::Slot);

/// The columns of a table, in any format. Names match a header whatever their case.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Csv {
    /// The columns to predict.
    pub labels: Vec<String>,
    /// The label values that mean 1. If empty, labels are 0/1, yes/no or true/false.
    pub positive: Vec<String>,
    /// In place of `positive`, for the labels that it names.
    pub positive_by_label: BTreeMap<String, Vec<String>>,
    /// The names of all the columns, for files with no header.
    pub columns: Option<Vec<String>>,
    /// Columns of numbers. They are scaled into the input `dense`, and each is also bucketed into
    /// an input of ids under its own name.
    pub dense: Vec<String>,
    /// How many quantiles a `dense` column is cut into if it holds fractions. By default, as for
    /// whole numbers, values that recur get a bucket each.
    pub buckets: Option<usize>,
    /// Columns of times. Each is an input of two ids, for its hour and its day of the week.
    pub times: Vec<String>,
    /// Columns of categories. By default, every column that no other list names.
    pub sparse: Option<Vec<String>>,
    /// Columns to leave out.
    pub ignore: Vec<String>,
    /// By default, detected in each file.
    pub delimiter: Option<char>,
    /// In place of `delimiter`, one of several characters, such as `::`.
    pub long_delimiter: Option<String>,
    /// By default, each line is read in the first way that gives it a row's cells.
    pub quoting: Option<Quoting>,
    /// For each column that holds a list of numbers, such as an embedding, how many. They are
    /// scaled into the input `dense`.
    pub vectors: BTreeMap<String, usize>,
    /// For each sparse column that holds lists, the ASCII character between their items.
    pub separators: BTreeMap<String, char>,
    /// For a sparse column that holds another's values, such as a history of items, that other
    /// column. Equal values in the two then have one key.
    pub shared_keys: BTreeMap<String, String>,
    /// Whether quoted cells may hold line breaks. By default, each file's beginning tells.
    pub multiline: Option<bool>,
}

/// How a cell of a csv holds a quote or a delimiter.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Quoting {
    /// In quotes, with each of its own written twice.
    Double,
    /// After a backslash, as Spark, Hive and MySQL write it.
    Backslash,
    /// It cannot, and a quote is an ordinary character.
    None,
}

/// What the labels are.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub enum Task {
    /// 0 or 1.
    #[default]
    Binary,
    /// Any finite number, kept in its own units.
    Regression,
    /// One of these names. The input holds its position in the list.
    Multiclass(Vec<String>),
}

/// The rows of the training files that are kept for validation.
#[derive(Debug, Clone)]
pub struct Holdout(oarlock_data::Holdout);

impl Format {
    /// Paddle's format: for each slot in turn, a count and then that many values.
    pub fn multislot(slots: impl IntoIterator<Item = Slot>) -> Self {
        Self::of(oarlock_data::Format::MultiSlot(slots.into_iter().map(|slot| slot.0).collect()))
    }

    /// PaddleRec's `slot:value` tokens or, if `reversed`, `value:slot`. By default the data shows
    /// which.
    pub fn slot(slots: impl IntoIterator<Item = Slot>, reversed: Option<bool>) -> Self {
        let slots = slots.into_iter().map(|slot| slot.0).collect();
        Self::of(oarlock_data::Format::Slot { slots, reversed })
    }

    /// `label index:value ...`, as the inputs `label`, `field0`, `field1`... One field takes all of
    /// a row's features, and more take one position each. By default the first rows decide.
    pub fn libsvm(fields: Option<usize>) -> Self {
        Self::of(oarlock_data::Format::Libsvm { dialect: Dialect::Libsvm, fields })
    }

    /// `label field:index:value ...`, as the inputs `label`, `field0`, `field1`... By default the
    /// first rows give the number of fields.
    pub fn libffm(fields: Option<usize>) -> Self {
        Self::of(oarlock_data::Format::Libsvm { dialect: Dialect::Libffm, fields })
    }

    /// Delimited text with named columns.
    pub fn csv(csv: Csv) -> Self {
        Self::of(oarlock_data::Format::Csv(csv.into_options()))
    }

    /// Parquet files. A model trained on these also reads a csv, and the reverse.
    pub fn parquet(columns: Csv) -> Self {
        Self::of(oarlock_data::Format::Parquet(columns.into_options()))
    }

    /// One JSON object a line. A model trained on any format of tables reads all of them.
    pub fn jsonl(columns: Csv) -> Self {
        Self::of(oarlock_data::Format::Objects(columns.into_options()))
    }

    /// TFRecord files of `tf.Example`, each of whose features is a column.
    pub fn tfrecord(columns: Csv) -> Self {
        Self::jsonl(columns)
    }

    /// Vowpal Wabbit's text, as the input `label` and one for each of the `namespaces`. By default
    /// those are all that the first rows have, but for the ones to `ignore`.
    pub fn vw(namespaces: Option<Vec<String>>, ignore: Vec<String>) -> Self {
        Self::of(oarlock_data::Format::Vw { namespaces, ignore })
    }

    /// The raw Criteo log, as the inputs `label`, `dense` and `C1` to `C26`.
    pub fn criteo() -> Self {
        Self::of(oarlock_data::Format::Criteo)
    }

    /// Says what the labels are. By default they are 0 or 1.
    pub fn task(mut self, task: Task) -> Self {
        self.0.extras.task = match task {
            Task::Binary => oarlock_data::Task::Binary,
            Task::Regression => oarlock_data::Task::Regression,
            Task::Multiclass(classes) => oarlock_data::Task::Multiclass(classes),
        };
        self
    }

    /// Makes the label a column of items to find.
    #[doc(hidden)]
    pub fn retrieval(mut self, task: oarlock_data::Retrieval) -> Self {
        use oarlock_data::Format::{Csv, Objects, Parquet};
        if let Csv(columns) | Parquet(columns) | Objects(columns) = &mut self.0.format {
            columns.shared_keys.extend(task.history.clone().zip(columns.labels.first().cloned()));
        }
        self.0.extras.task = oarlock_data::Task::Retrieval(task);
        self
    }

    /// Reads each row's weight from `column`, into the input `weight(COLUMN)`.
    pub fn weight(mut self, column: &str) -> Self {
        self.0.extras.weight = Some(column.to_owned());
        self
    }

    /// Names the column whose values group the rows for scoring, such as the user.
    pub fn group(mut self, column: &str) -> Self {
        self.0.extras.group = Some(column.to_owned());
        self
    }

    /// Adds an input of ids, such as `city*hour`, with a key for each combination of these inputs.
    pub fn cross(mut self, inputs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.extras.crosses.push(inputs.into_iter().map(Into::into).collect());
        self
    }

    /// Keeps some rows out of training, for [`Dataset::validation`](super::Dataset::validation).
    pub fn holdout(mut self, holdout: Holdout) -> Self {
        self.0.holdout = Some(holdout.0);
        self
    }

    fn of(format: oarlock_data::Format) -> Self {
        Self(format.into())
    }
}

impl Csv {
    fn into_options(self) -> CsvOptions {
        CsvOptions {
            labels: self.labels,
            positive: self.positive,
            positive_by_label: self.positive_by_label,
            shared_keys: self.shared_keys,
            columns: self.columns,
            dense: self.dense,
            buckets: self.buckets,
            times: self.times,
            sparse: self.sparse,
            ignore: self.ignore,
            delimiter: self.long_delimiter.or(self.delimiter.map(String::from)),
            quoting: self.quoting.map(|quoting| match quoting {
                Quoting::Double => oarlock_data::Quoting::Double,
                Quoting::Backslash => oarlock_data::Quoting::Backslash,
                Quoting::None => oarlock_data::Quoting::None,
            }),
            vectors: self.vectors,
            separators: self.separators,
            multiline: self.multiline,
        }
    }
}

impl Slot {
    /// One value, of the format's [`Task`].
    pub fn label(name: &str) -> Self {
        Self::new(name, SlotKind::Label)
    }

    /// `width` numbers.
    pub fn dense(name: &str, width: usize) -> Self {
        Self::new(name, SlotKind::Dense { width })
    }

    /// Any number of ids.
    pub fn sparse(name: &str) -> Self {
        Self::new(name, SlotKind::Sparse)
    }

    /// Values that are not used: `width` of them, or any number.
    pub fn ignore(name: &str, width: Option<usize>) -> Self {
        Self::new(name, SlotKind::Ignore { width })
    }

    fn new(name: &str, kind: SlotKind) -> Self {
        Self(oarlock_data::Slot { name: name.to_owned(), kind })
    }
}

impl Holdout {
    /// Each row with this chance, by a hash of the seed and the row's place in its file. If the
    /// format has a [`group`](Format::group), each group with this chance.
    pub fn random(fraction: f64) -> Self {
        Self(oarlock_data::Holdout { fraction, time: None, parts_groups: false })
    }

    /// The latest rows by `column`, which holds numbers or times with the year first.
    pub fn latest(fraction: f64, column: &str) -> Self {
        Self(oarlock_data::Holdout { fraction, time: Some(column.to_owned()), parts_groups: false })
    }
}
