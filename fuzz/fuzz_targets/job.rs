//! A DDL job, through the schema store: its arguments, its effect on the catalog and the rewriting of its text.
#![no_main]

#[path = "../../schemastore/tests/store/any_job.rs"]
mod any_job;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use tiderace_fuzz::{mutate_json, seed_corpus};

fuzz_target!(init: seed_corpus(any_job::sound_jobs().iter().map(|job| job.to_string().into())), |json: &[u8]| {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().expect("a runtime");
    runtime.block_on(any_job::finish(json));
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| { mutate_json(data, size, max_size, seed) });
