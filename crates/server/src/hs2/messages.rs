//! The requests and replies of HiveServer2, with only the fields that nyala reads or sends.
//!
//! Field 1 of every reply is a [`Status`]. It is left out here, and added when the reply is sent.

use std::collections::BTreeMap;

use nyala_wire::{Binary, Encoded, structs};

/// The first version whose results are columns, and the last that Impala speaks.
pub const PROTOCOL_V6: i32 = 5;
pub const GENERAL_SQL_STATE: &str = "HY000";

#[derive(Clone, Copy, Debug)]
pub enum StatusCode {
    Success = 0,
    Error = 3,
}

#[derive(Clone, Copy, Debug)]
pub enum OperationState {
    Running = 1,
    Finished = 2,
    Error = 5,
}

#[derive(Clone, Copy, Debug)]
pub enum OperationType {
    Statement = 0,
    TypeInfo = 1,
    Catalogs = 2,
    Schemas = 3,
    Tables = 4,
    TableTypes = 5,
    Columns = 6,
    Functions = 7,
    Other = 8,
}

structs! {
    Status { 1 code: i32, 3 sql_state: Option<String>, 5 message: Option<String> }
    Identifier { 1 guid: Binary, 2 secret: Binary }
    SessionHandle { 1 id: Identifier }
    OperationHandle { 1 id: Identifier, 2 kind: i32, 3 has_result_set: bool }
}

// Requests.
structs! {
    OpenSession {
        1 protocol: i32,
        2 user: Option<String>,
        4 configuration: Option<BTreeMap<String, String>>,
    }
    AboutSession { 1 session: SessionHandle }
    AboutOperation { 1 operation: OperationHandle }
    GetInfo { 1 session: SessionHandle, 2 kind: i32 }
    Execute {
        1 session: SessionHandle,
        2 statement: String,
        3 overlay: Option<BTreeMap<String, String>>,
    }
    Fetch { 1 operation: OperationHandle, 2 orientation: i32, 3 max_rows: i64, 4 kind: Option<i16> }
    GetProfile { 1 operation: OperationHandle, 3 format: Option<i32> }
    GetSchemas { 1 session: SessionHandle, 3 schema: Option<String> }
    GetTables {
        1 session: SessionHandle,
        3 schema: Option<String>,
        4 table: Option<String>,
        5 table_types: Option<Vec<String>>,
    }
    GetColumns {
        1 session: SessionHandle,
        3 schema: Option<String>,
        4 table: Option<String>,
        5 column: Option<String>,
    }
    GetPrimaryKeys { 1 session: SessionHandle, 3 schema: Option<String>, 4 table: Option<String> }
    GetCrossReference {
        1 session: SessionHandle,
        3 parent_schema: Option<String>,
        4 parent_table: Option<String>,
        6 schema: Option<String>,
        7 table: Option<String>,
    }
    GetFunctions { 1 session: SessionHandle, 3 schema: Option<String>, 4 function: Option<String> }
}

// Replies. A failed call sends the default value, which has every field that clients require.
structs! {
    Done {}
    SessionOpened {
        2 protocol: i32,
        3 session: Option<SessionHandle>,
        4 configuration: BTreeMap<String, String>,
    }
    Pong { 2 version: String, 3 web_address: String, 4 unix_millis: i64 }
    Info { 2 value: InfoValue }
    InfoValue { 1 text: String }
    Started { 2 operation: Option<OperationHandle> }
    OperationStatus {
        2 state: Option<i32>,
        3 sql_state: Option<String>,
        5 error: Option<String>,
        9 has_result_set: Option<bool>,
        11 modified_rows: Option<i64>,
    }
    ResultMetadata { 2 schema: Option<Schema> }
    Fetched { 2 has_more_rows: bool, 3 row_set: Option<Encoded> }
    Log { 2 text: String }
    Closed { 2 dml: Option<DmlResult> }
    DmlResult { 1 rows_by_partition: BTreeMap<String, i64> }
    Summarized { 2 summary: Option<Summary> }
    Profiled { 2 text: Option<String>, 3 tree: Option<ProfileTree> }
}

// The columns of a result.
structs! {
    Schema { 1 columns: Vec<ColumnDescription> }
    ColumnDescription { 1 name: String, 2 ty: TypeDescription, 3 position: i32 }
    TypeDescription { 1 entries: Vec<TypeEntry> }
    TypeEntry { 1 primitive: PrimitiveType }
    PrimitiveType { 1 id: i32, 2 qualifiers: Option<Qualifiers> }
    Qualifiers { 1 by_name: BTreeMap<String, Qualifier> }
    Qualifier { 1 value: i32 }
}

// What a query did. Trees are lists in pre-order.
structs! {
    Summary { 1 state: i32, 3 nodes: Option<Vec<SummaryNode>>, 6 progress: Progress }
    Progress { 1 scan_ranges: i64, 2 scan_ranges_done: i64 }
    SummaryNode {
        1 id: i32,
        2 fragment: i32,
        3 label: String,
        4 detail: String,
        5 child_count: i32,
        6 estimate: Figures,
        7 instances: Vec<Figures>,
        9 host_count: i32,
    }
    Figures { 1 nanos: Option<i64>, 3 rows: i64, 4 memory_bytes: i64 }
    ProfileTree { 1 nodes: Vec<ProfileNode>, 2 summary: Summary }
    ProfileNode {
        1 name: String,
        2 child_count: i32,
        3 counters: Vec<Counter>,
        4 plan_node_id: i64,
        5 is_indented: bool,
        6 texts: BTreeMap<String, String>,
        7 text_order: Vec<String>,
        8 counter_children: BTreeMap<String, nyala_wire::Set<String>>,
    }
    Counter { 1 name: String, 2 unit: i32, 3 value: i64 }
}
