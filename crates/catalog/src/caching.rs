//! Where a table or partition asks the column cache to keep it, as its properties say.

use crate::{Properties, Table};

/// Of a table or a partition: the name of a [`Tier`]. Anything else lifts a table's from a partition.
pub const CACHE_PROPERTY: &str = "nyala.cache";
/// The columns that have an index in the cache, with commas between them.
pub const CACHE_INDEX_PROPERTY: &str = "nyala.cache.index";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Memory,
    Ssd,
}

impl Tier {
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Ssd => "ssd",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Memory, Self::Ssd].into_iter().find(|tier| tier.name().eq_ignore_ascii_case(name))
    }
}

impl Table {
    /// Of a partition, by its index, or else of the table.
    pub fn pinned_in(&self, partition: Option<usize>) -> Option<Tier> {
        let of =
            |properties: &Properties| properties.get(CACHE_PROPERTY).map(|name| Tier::named(name));
        partition
            .and_then(|at| of(&self.partitions[at].properties))
            .or_else(|| of(&self.properties))?
    }

    /// Its rows may then change while its files and its definition do not, so nothing of it is kept.
    pub fn has_schema_file(&self) -> bool {
        let places = [&self.layout.serde_properties, &self.properties];
        places.iter().any(|it| it.get("avro.schema.url").is_some_and(|url| url != "none"))
    }

    pub fn has_cache_index(&self, column: &str) -> bool {
        let names = self.properties.get(CACHE_INDEX_PROPERTY).map_or("", String::as_str);
        names.split(',').any(|name| name.trim().eq_ignore_ascii_case(column))
    }
}
