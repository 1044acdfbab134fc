//! What a committed write does, in the JSON form in which the state store keeps it.
//!
//! A later release may have to finish a write that this one began: add optional fields and
//! variants, never rename or remove one.

use nyala_catalog::{TableId, TableName};
use serde::{Deserialize, Serialize};

use super::Mark;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Intent {
    pub database: String,
    pub table: String,
    /// The intent holds only while the table of that name has this id.
    pub table_id: String,
    pub action: Action,
    /// Files that go into hiding.
    pub replaced: Vec<Move>,
    /// Files that then come out of it.
    pub added: Vec<Move>,
    /// Files outside the table that are removed once it has their contents.
    #[serde(default)]
    pub consumed: Vec<SourceFile>,
    /// What it deletes goes to the trash, in a store that has one.
    #[serde(default)]
    pub uses_trash: bool,
    /// It takes its new value as the write is closed.
    #[serde(default)]
    pub mark: Option<Mark>,
}

/// With its size and time, so that a later file of the same name is left alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SourceFile {
    pub url: String,
    pub bytes: u64,
    pub modified_micros: i64,
    /// On S3, whose times differ between a listing and a look at one file.
    #[serde(default)]
    pub etag: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Action {
    /// Ends by adding the partitions with these names.
    Insert { partitions: Vec<String> },
    /// Ends by creating the table. Only the write's owner can, so without it the write is undone.
    Create,
    /// Ends by forgetting the statistics.
    Truncate,
    /// Ends by removing the partitions with these names.
    DropPartitions { partitions: Vec<String> },
    /// Moves what the table's folder holds, as if into hiding, and ends by renaming the table. Only
    /// the write's owner can, so without it the write is undone.
    Rename { old_folder: String, new_folder: String },
    /// Shows the new files, gives the partition of that name their folder, and only then hides the old.
    /// Only the write's owner can give the folder, so until then the write is undone without it.
    Relocate { partition: String, folder: String },
    /// Begins by dropping the table, and then removes these folders.
    Drop { folders: Vec<String> },
}

/// The two URLs of a file. The hidden one is directly in one of the write's hidden folders, except
/// in a rename, which also moves folders.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Move {
    pub visible: String,
    pub hidden: String,
}

impl Intent {
    pub fn new(name: &TableName, id: &TableId, action: Action) -> Self {
        let TableName { database, table } = name.clone();
        let ((replaced, added, consumed, uses_trash), table_id) =
            (Default::default(), id.0.clone());
        Self {
            database,
            table,
            table_id,
            action,
            replaced,
            added,
            consumed,
            uses_trash,
            mark: None,
        }
    }

    pub fn table_name(&self) -> TableName {
        TableName { database: self.database.clone(), table: self.table.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intents_of_the_first_release_are_read() {
        let stored = r#"{"database": "d", "table": "t", "table_id": "1",
            "action": {"insert": {"partitions": ["k=1"]}},
            "replaced": [{"visible": "a", "hidden": "b"}], "added": [{"visible": "c", "hidden": "d"}]}"#;
        let name = TableName { database: "d".into(), table: "t".into() };
        let action = Action::Insert { partitions: vec!["k=1".into()] };
        let expected = Intent {
            replaced: vec![Move { visible: "a".into(), hidden: "b".into() }],
            added: vec![Move { visible: "c".into(), hidden: "d".into() }],
            ..Intent::new(&name, &TableId("1".into()), action)
        };
        assert_eq!(serde_json::from_str::<Intent>(stored).unwrap(), expected);

        let stored = r#"["create", "truncate", {"drop": {"folders": ["f"]}},
            {"drop_partitions": {"partitions": ["k=1"]}}]"#;
        let expected = [
            Action::Create,
            Action::Truncate,
            Action::Drop { folders: vec!["f".into()] },
            Action::DropPartitions { partitions: vec!["k=1".into()] },
        ];
        assert_eq!(serde_json::from_str::<[Action; 4]>(stored).unwrap(), expected);
    }
}
