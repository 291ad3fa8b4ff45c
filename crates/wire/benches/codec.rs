//! Floats per second from a table's rows to a message's bytes and back.

use std::hint::black_box;

use bytes::Bytes;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use oarlock_wire::proto::tensor::Encoding;
use oarlock_wire::proto::{Rows, Tensor};
use prost::Message;

/// 5,000 rows of 8.
const FLOATS: usize = 40_000;

fn round_trip(criterion: &mut Criterion) {
    let (values, mut out): (Vec<f32>, _) =
        ((0..FLOATS).map(|at| (at as f32).sin()).collect(), vec![0.0; FLOATS]);
    let mut group = criterion.benchmark_group("codec");
    group.throughput(Throughput::Elements(FLOATS as u64));
    for encoding in [Encoding::F32, Encoding::F16, Encoding::Bf16] {
        group.bench_function(encoding.as_str_name(), |bencher| {
            bencher.iter(|| {
                let sent = Rows {
                    tables: vec![Tensor::encode(values.clone(), encoding)],
                    ..Rows::default()
                };
                Rows::decode(Bytes::from(sent.encode_to_vec())).unwrap().tables[0]
                    .decode_into(black_box(&mut out));
            });
        });
    }
}

criterion_group!(benches, round_trip);
criterion_main!(benches);
