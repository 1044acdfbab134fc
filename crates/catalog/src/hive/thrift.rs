//! The metastore's structs, by the field ids of `hive_metastore.thrift`.
//!
//! Java leaves out whatever is null. Those that are written back keep their other fields in `rest`.

use nyala_wire::{Binary, structs};

use crate::{Properties, TableName};

structs! {
    Database {
        1 name: String, 2 description: Option<String>, 3 location: Option<String>,
        4 parameters: Option<Properties>, 6 owner: Option<String>, 7 owner_type: Option<i32>,
        10 managed_location: Option<String>; rest
    }
    Column { 1 name: String, 2 ty: Option<String>, 3 comment: Option<String>; rest }
    Serde { 2 class: Option<String>, 3 parameters: Option<Properties>; rest }
    Order { 1 column: Option<String>; rest }
    Storage {
        1 columns: Option<Vec<Column>>, 2 location: Option<String>, 3 input_format: Option<String>,
        4 output_format: Option<String>, 6 bucket_count: Option<i32>, 7 serde: Option<Serde>,
        8 bucket_columns: Option<Vec<String>>, 9 sort_columns: Option<Vec<Order>>,
        10 parameters: Option<Properties>; rest
    }
    Table {
        1 name: String, 2 database: String, 3 owner: Option<String>, 4 created: Option<i32>,
        7 storage: Option<Storage>, 8 partition_keys: Option<Vec<Column>>,
        9 parameters: Option<Properties>, 10 original_text: Option<String>,
        11 expanded_text: Option<String>, 12 kind: Option<String>, 18 owner_type: Option<i32>; rest
    }
    Partition {
        1 values: Vec<String>, 2 database: String, 3 table: String, 6 storage: Option<Storage>,
        7 parameters: Option<Properties>; rest
    }

    Resource { 1 kind: i32, 2 uri: String }
    Function {
        1 name: String, 2 database: String, 3 class: String, 4 owner: Option<String>,
        5 owner_type: Option<i32>, 7 kind: Option<i32>, 8 resources: Option<Vec<Resource>>,
    }

    Environment { 1 properties: Properties }
    Capabilities { 1 values: Vec<i32> }
    TableRequest { 1 database: String, 2 table: String, 3 capabilities: Capabilities }
    TableResult { 1 table: Table }
    TablesRequest { 1 database: String, 2 tables: Vec<String>, 3 capabilities: Capabilities }
    TablesResult { 1 tables: Vec<Table> }
    PartitionNames { 1 names: Vec<String> }
    DropPartitionsRequest {
        1 database: String, 2 table: String, 3 partitions: PartitionNames, 4 deletes_data: bool,
        5 if_exists: bool, 8 needs_result: bool,
    }

    BooleanStatistics { 1 trues: i64, 2 falses: i64, 3 nulls: i64 }
    LongStatistics { 1 low: Option<i64>, 2 high: Option<i64>, 3 nulls: i64, 4 distinct: i64 }
    DoubleStatistics { 1 low: Option<f64>, 2 high: Option<f64>, 3 nulls: i64, 4 distinct: i64 }
    StringStatistics { 1 max_bytes: i64, 2 average_bytes: f64, 3 nulls: i64, 4 distinct: i64 }
    BinaryStatistics { 1 max_bytes: i64, 2 average_bytes: f64, 3 nulls: i64 }
    Decimal { 1 unscaled: Binary, 3 scale: i16 }
    DecimalStatistics { 1 low: Option<Decimal>, 2 high: Option<Decimal>, 3 nulls: i64, 4 distinct: i64 }
    Date { 1 days: i64 }
    DateStatistics { 1 low: Option<Date>, 2 high: Option<Date>, 3 nulls: i64, 4 distinct: i64 }
    /// A union.
    StatisticsData {
        1 boolean: Option<BooleanStatistics>, 2 long: Option<LongStatistics>,
        3 double: Option<DoubleStatistics>, 4 string: Option<StringStatistics>,
        5 binary: Option<BinaryStatistics>, 6 decimal: Option<DecimalStatistics>,
        7 date: Option<DateStatistics>,
    }
    ColumnStatistics { 1 column: String, 2 ty: String, 3 data: StatisticsData }
    StatisticsRequest { 1 database: String, 2 table: String, 3 columns: Vec<String> }
    StatisticsResult { 1 columns: Vec<ColumnStatistics> }
    StatisticsSubject { 1 is_table: bool, 2 database: String, 3 table: String }
    StatisticsUpdate { 1 subject: StatisticsSubject, 2 columns: Vec<ColumnStatistics> }
}

/// Of `PrincipalType`.
pub const USER: i32 = 1;
pub const ROLE: i32 = 2;

pub fn get<'a>(parameters: &'a Option<Properties>, key: &str) -> Option<&'a str> {
    parameters.as_ref()?.get(key).map(String::as_str)
}

impl Table {
    pub fn full_name(&self) -> TableName {
        TableName { database: self.database.clone(), table: self.name.clone() }
    }

    pub fn parameter(&self, key: &str) -> Option<&str> {
        get(&self.parameters, key)
    }

    pub fn is_enabled(&self, key: &str) -> bool {
        self.parameter(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}
