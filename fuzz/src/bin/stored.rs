//! A shared quota with a valid checksum, and the traffic record.
#![no_main]

use std::time::Duration;

use paceline_core::sync::{Load, QuotaHandle, SharedState};
use paceline_core::{PermitRequest, Settings};
use paceline_traffic::report::{Record, Report, TimeRange};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let summed = [input, &crc32fast::hash(input).to_le_bytes()].concat();
    if let Ok(Some(state)) = SharedState::decode(&summed) {
        let (store_time, own_time) = (Duration::from_secs(1_768_478_400), Duration::from_secs(1));
        state.overview(store_time);
        let wanted = vec![(PermitRequest::default(), 2)];
        let load = Load { wanted, waiting: 2, room: 2, ..Load::default() };
        let sync = QuotaHandle::new("api", 1, Settings::default()).sync_request(own_time, load);
        sync.apply(Some(state), store_time, own_time).write();
    }
    let mut record = Record::default();
    if record.add(input).is_ok() {
        let report = Report::of(&record, TimeRange::default());
        assert!(!report.text().is_empty() && !report.html(false).contains("<script"));
    }
});
