#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fleetgate_fuzz::routes::review(bytes));
fleetgate_fuzz::mutate_as_json!();
