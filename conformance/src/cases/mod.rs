use crate::case::Case;

mod admin;
mod backpressure;
mod broadcast;
mod direct;
mod durability;
mod failing;
mod fanout;
mod faults;
mod fidelity;
mod handling;
mod leases;
mod lifecycle;
mod order;
mod replay;
mod requests;
mod retries;
mod scheduling;
mod sending;
mod settlement;

/// The slow groups come first, so that they overlap with the rest.
const GROUPS: &[(&str, &[Case])] = &[
    ("faults", faults::CASES),
    ("backpressure", backpressure::CASES),
    ("handling", handling::CASES),
    ("failing", failing::CASES),
    ("leases", leases::CASES),
    ("order", order::CASES),
    ("broadcast", broadcast::CASES),
    ("scheduling", scheduling::CASES),
    ("retries", retries::CASES),
    ("lifecycle", lifecycle::CASES),
    ("sending", sending::CASES),
    ("fidelity", fidelity::CASES),
    ("settlement", settlement::CASES),
    ("fanout", fanout::CASES),
    ("direct", direct::CASES),
    ("requests", requests::CASES),
    ("durability", durability::CASES),
    ("replay", replay::CASES),
    ("admin", admin::CASES),
];

pub(crate) fn all() -> impl Iterator<Item = (&'static str, &'static Case)> {
    GROUPS.iter().flat_map(|(group, cases)| cases.iter().map(|case| (*group, case)))
}

pub(crate) fn named(name: &str) -> Option<&'static Case> {
    all().map(|(_, case)| case).find(|case| case.name() == name)
}
