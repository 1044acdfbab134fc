//! The one integration-test binary, since each links the whole engine.

mod access;
mod admission;
mod automatic_statistics;
mod caches;
mod cluster;
mod command_line;
mod crash;
mod definitions;
mod diagnosis;
mod estimates;
mod folders;
mod lake;
mod large_statements;
mod layout;
mod lifecycle;
mod loading;
mod merging;
mod monitoring;
mod plans;
mod primary_keys;
mod random_frames;
mod random_queries;
mod spilling;
mod sql_files;
mod views;
mod warehouse;
