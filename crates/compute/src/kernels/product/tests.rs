use super::*;

/// Of many sizes, so that every rounding counts. All but one in `one_in` are zero.
fn values(len: usize, salt: usize, one_in: usize) -> Vec<f32> {
    let value = |at: usize| {
        let hash = xxhash_rust::xxh3::xxh3_64(&(at * 31 + salt).to_le_bytes()) as usize;
        let size = (hash >> 20) % 2001;
        let value = (size as f32 - 1000.0) / [7.0, 300.0, 9e4, 1e22][(hash >> 40) % 4];
        if hash.is_multiple_of(one_in) { value } else { 0.0 }
    };
    Vec::from_iter((0..len).map(value))
}

fn matrix(values: &[f32], columns: usize, is_transposed: bool) -> Matrix<'_> {
    match is_transposed {
        true => Matrix::new(values, values.len() / columns).transposed(),
        false => Matrix::new(values, columns),
    }
}

/// The sums as the manual defines them.
fn plain(a: Matrix, b: Matrix, precision: Precision, fuses: bool) -> Vec<f32> {
    let get = |of: Matrix, row: usize, column: usize| {
        let at = if of.is_transposed { column * of.rows + row } else { row * of.columns + column };
        match (of.values[at], precision) {
            (value, Precision::F32) => value,
            (value, _) if value.abs() < 0.5_f32.powi(56) => 0.0,
            (value, _) => half::bf16::from_f32(value).to_f32(),
        }
    };
    let fuses = fuses && (a.columns, precision) != (2, Precision::F32);
    let swap = usize::from(precision == Precision::Bf16);
    let order = (0..=a.columns).map(|inner| inner ^ swap).filter(|&inner| inner < a.columns);
    let result = |at: usize| {
        let terms = order.clone().map(|k| (get(a, at / b.columns, k), get(b, k, at % b.columns)));
        terms.fold(0.0, |sum, (a, b)| if fuses { a.mul_add(b, sum) } else { a * b + sum }) + 0.0
    };
    Vec::from_iter((0..a.rows * b.columns).map(result))
}

fn multipliers() -> impl Iterator<Item = Multiplier> {
    Instructions::available()
        .flat_map(|set| [Precision::F32, Precision::Bf16].map(|it| Multiplier::new(set, it)))
}

fn bits(values: &[f32]) -> &[u32] {
    bytemuck::cast_slice(values)
}

#[test]
fn every_instruction_set_layout_and_density_gives_the_same_bits() {
    let shapes = [
        (1, 1, 1),
        (3, 700, 1),
        (7, 1, 33),
        (7, 2, 33),
        (9, 65, 48),
        (1, 221, 64),
        (70, 40, 77),
        (500, 33, 96),
        (13, 1100, 112),
        (130, 64, 221),
    ];
    for mut multiplier in multipliers() {
        let fuses = multiplier.instructions.has_fused_multiply_add();
        for ((m, k, n), case) in shapes.into_iter().flat_map(|it| (0..12).map(move |at| (it, at))) {
            let (of_a, of_b) = [(1, 1), (9, 1), (1, 9)][case / 4];
            let (a, b) = (values(m * k, 1, of_a), values(k * n, 2, of_b));
            let (a, b) = (matrix(&a, k, case & 1 == 1), matrix(&b, n, case & 2 == 2));
            let mut out = vec![f32::NAN; m * n];
            let product = Product { a, b, kept: None, epilogue: Epilogue::default() };
            multiplier.multiply(product, &mut out);
            let (set, precision) = (multiplier.instructions, multiplier.precision);
            assert!(
                bits(&out) == bits(&plain(a, b, precision, fuses)),
                "{m} x {k} x {n}, case {case}, {set:?}, {precision:?}"
            );
        }
    }
}

#[test]
fn the_epilogue_gives_what_separate_passes_would() {
    for mut multiplier in multipliers() {
        let fuses = multiplier.instructions.has_fused_multiply_add();
        for (m, k, n, one_in) in [(1, 3, 1, 1), (5, 2, 19, 1), (11, 40, 19, 1), (490, 70, 100, 8)] {
            let (a, b) = (values(m * k, 1, one_in), values(k * n, 2, 1));
            let (bias, gate) = (values(n, 3, 1), values(m * n, 4, 2));
            let (a, b) = (Matrix::new(&a, k), Matrix::new(&b, n));
            let (mut wanted, mut wanted_sums) =
                (plain(a, b, multiplier.precision, fuses), vec![0.0; n]);
            for (at, value) in wanted.iter_mut().enumerate() {
                *value = if gate[at] > 0.0 { (*value + bias[at % n]).max(0.0) } else { 0.0 };
                wanted_sums[at % n] += *value;
            }
            let (mut out, mut sums) = (vec![f32::NAN; m * n], vec![f32::NAN; n]);
            let epilogue =
                Epilogue { bias: &bias, has_relu: true, gate: &gate, column_sums: &mut sums };
            multiplier.multiply(Product { a, b, kept: None, epilogue }, &mut out);
            assert!(out == wanted && sums == wanted_sums, "{m} x {k} x {n}");
        }
    }
}

#[test]
fn weights_stay_packed_until_they_are_forgotten() {
    for mut multiplier in multipliers() {
        let mut kept = Packed::default();
        let mut times = |weights: &[f32], kept: &mut Packed| {
            let (a, b, mut out) =
                (Matrix::new(&[1.0, 2.0, 0.0], 3), Matrix::new(weights, 1), [0.0]);
            let product = Product { a, b, kept: Some(kept), epilogue: Epilogue::default() };
            multiplier.multiply(product, &mut out);
            out[0]
        };
        assert_eq!(times(&[3.0, 4.0, 1.0], &mut kept), 11.0);
        assert_eq!(times(&[5.0, 6.0, 1.0], &mut kept), 11.0);
        kept.forget();
        assert_eq!(times(&[5.0, 6.0, 1.0], &mut kept), 17.0);
        kept.forget();
        assert!(times(&[5.0, f32::from_bits(u32::MAX), 1.0], &mut kept).is_nan());
    }
}

#[test]
fn an_unknown_instruction_set_is_refused() {
    assert!(Instructions::named("sse9").unwrap_err().contains("OARLOCK_CPU is \"sse9\""));
    assert_eq!(Instructions::named("").ok(), Instructions::available().last());
}
