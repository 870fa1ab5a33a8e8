//! The hub's binary against real API servers. One test binary, so that all tests share them.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "this is how a test fails")]

mod fixture;

mod addresses;
mod adoption;
mod application;
mod argo_projects;
mod backup;
mod bad_registration;
mod chaos;
mod cloud_classes;
mod commands;
mod controllers;
mod coverage;
mod deployment;
mod deploys_without_hub;
mod dns;
mod eks;
mod fleet;
mod foreign_rules;
mod gateway;
mod hub_namespace;
mod keys;
mod last_release;
mod limits;
mod load_balancers;
mod manual;
mod monitoring;
mod mutation;
mod name_servers;
mod nearest;
mod observability;
mod ownership;
mod page;
mod providers;
mod push;
mod recovery;
mod registration;
mod removals;
mod restart;
mod review;
mod samples;
mod secondaries;
mod services;
mod strain;
mod traffic;
mod unruly_clusters;
mod zone_change;
mod zones;
