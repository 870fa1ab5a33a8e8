//! `fleetgate nameserver`.

mod certificates;
mod drill;
mod outage;
mod packaging;
mod trust;
