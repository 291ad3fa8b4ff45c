//! The program builder, which `oarlock._trace.lower` replays a trace into.

use numpy::PyReadonlyArray1;
use oarlock::graph::{self, DType, Device, GraphError, Initializer, Lookup, Pooling, Window};
use pyo3::prelude::*;

use crate::dim::{Len, dims};
use crate::errors::{misuse, raise};

#[pyclass(frozen, from_py_object, module = "oarlock._native")]
#[derive(Clone, Copy)]
pub struct Var(pub graph::Var);

#[pyclass(frozen, module = "oarlock._native")]
pub struct Table(graph::Table);

#[pyclass(module = "oarlock._native")]
pub struct Builder {
    net: Option<graph::Builder>,
    /// Where the next ops run in a heter job; 0 is the trainer.
    #[pyo3(get, set)]
    stage: Option<usize>,
}

/// An initializer's kind and its numbers.
type Start<'py> = (String, PyReadonlyArray1<'py, f32>);

/// A window's size, stride, dilation and padding. With no padding given, it is the same padding.
type Sliding = (usize, usize, usize, Option<(usize, usize)>);

#[pymethods]
impl Builder {
    #[new]
    fn new(seed: u64) -> Self {
        Self { net: Some(graph::Builder::new(seed)), stage: None }
    }

    fn dense(&mut self, name: &str, width: usize) -> PyResult<Var> {
        built(self.net()?.dense(name, width))
    }

    fn ids(&mut self, name: &str) -> PyResult<Var> {
        built(self.net()?.ids(name))
    }

    fn count_clicks(&mut self, label: Var) -> PyResult<()> {
        self.net()?.count_clicks(label.0).map_err(raise)
    }

    fn parameter(&mut self, name: &str, dims: Vec<usize>, start: Start) -> PyResult<Var> {
        built(self.net()?.parameter(name, &dims, initializer(start)?))
    }

    fn table(&mut self, name: &str, dim: usize, start: Start) -> PyResult<Table> {
        self.net()?.table(name, dim, initializer(start)?).map(Table).map_err(raise)
    }

    /// Each slot is its ids, its padding id and whether it is averaged.
    fn embedding(&mut self, table: &Table, slots: Vec<(Var, Option<u64>, bool)>) -> PyResult<Var> {
        let pooled = |(ids, padding, is_mean)| {
            lookup(ids, padding).pooling(if is_mean { Pooling::Mean } else { Pooling::Sum })
        };
        built(self.net()?.embedding(table.0, slots.into_iter().map(pooled)))
    }

    fn sequence(
        &mut self,
        table: &Table,
        ids: Var,
        padding: Option<u64>,
        len: usize,
    ) -> PyResult<(Var, Var)> {
        let (rows, mask) =
            self.net()?.sequence(table.0, lookup(ids, padding), len).map_err(raise)?;
        Ok((Var(rows), Var(mask)))
    }

    /// The builder's method of this name, for those that take variables and numbers.
    #[pyo3(signature = (op, inputs, numbers = Vec::new()))]
    fn apply(&mut self, op: &str, inputs: Vec<Var>, numbers: Vec<f32>) -> PyResult<Var> {
        let inputs = vars(&inputs);
        self.guarded(op, |net| {
            Some(match (op, &inputs[..], &numbers[..]) {
                ("constant", [], &[value]) => net.constant(value),
                ("exp", &[x], []) => net.exp(x),
                ("log", &[x], []) => net.log(x),
                ("log1p", &[x], []) => net.log1p(x),
                ("tril", &[x], &[diagonal]) => net.tril(x, diagonal as i64),
                ("triu", &[x], &[diagonal]) => net.triu(x, diagonal as i64),
                ("layer_norm", &[x], &[epsilon]) => net.normalize_last(x, epsilon),
                ("affine", &[x, gain, bias], []) => net.scale_last(x, gain, bias),
                ("batch_norm", &[x, mean, variance], [epsilon, momentum @ ..]) => {
                    net.normalize_batch([x, mean, variance], momentum.first().copied(), *epsilon)
                }
                ("gru_cell", &[of_input, of_hidden, hidden], []) => {
                    net.gru_cell(of_input, of_hidden, hidden)
                }
                ("attention", &[queries, keys, values, ref bias @ ..], &[heads, dropout]) => net
                    .attention(
                        [queries, keys, values],
                        heads as usize,
                        bias.first().copied(),
                        dropout,
                    ),
                ("sqrt", &[x], []) => net.sqrt(x),
                ("relu", &[x], []) => net.relu(x),
                ("sigmoid", &[x], []) => net.sigmoid(x),
                ("tanh", &[x], []) => net.tanh(x),
                ("softmax", &[x], []) => net.softmax(x),
                ("sum", &[x], []) => net.sum(x),
                ("mean", &[x], []) => net.mean(x),
                ("stop_gradient", &[x], []) => net.stop_gradient(x),
                ("to_float", &[x], []) => net.cast(x, DType::F32),
                ("to_int", &[x], []) => net.cast(x, DType::Int),
                ("pow", &[x], &[exponent]) => net.pow(x, exponent),
                ("dropout", &[x], &[rate]) => net.dropout(x, rate),
                ("scale", &[x], &[scale, bias]) => net.scale(x, scale, bias),
                ("clip", &[x], &[min, max]) => net.clip(x, min, max),
                ("add", &[a, b], []) => net.add(a, b),
                ("sub", &[a, b], []) => net.sub(a, b),
                ("mul", &[a, b], []) => net.mul(a, b),
                ("div", &[a, b], []) => net.div(a, b),
                ("greater", &[a, b], []) => net.greater(a, b),
                ("equal", &[a, b], []) => net.equal(a, b),
                ("matmul", &[a, b], []) => net.matmul(a, b),
                ("log_loss", &[a, b], []) => net.log_loss(a, b),
                ("logit_loss", &[a, b], []) => net.logit_loss(a, b),
                ("softmax_cross_entropy", &[a, b], []) => net.softmax_cross_entropy(a, b),
                ("select", &[condition, a, b], []) => net.select(condition, a, b),
                _ => return None,
            })
        })
    }

    /// Likewise for those that take axes and sizes.
    fn arrange(&mut self, op: &str, inputs: Vec<Var>, sizes: Vec<Len>) -> PyResult<Var> {
        let (inputs, sizes) = (vars(&inputs), dims(&sizes));
        let fixed = Vec::from_iter(sizes.iter().map_while(|size| size.fixed()));
        self.guarded(op, |net| {
            Some(match (op, &inputs[..], &fixed[..], &sizes[..]) {
                ("reshape", &[x], _, axes) => net.reshape_to(x, axes),
                ("expand", &[x], _, axes) => net.broadcast_to(x, axes),
                ("arange", [], _, &[len]) => net.arange(len),
                ("length", [], _, &[len]) => net.length(len),
                ("slice", &[x], &[axis, ..], &[_, start, end]) => net.narrow(x, axis, start..end),
                ("sequence_mask", &[lengths], _, &[len]) => net.sequence_mask(lengths, len),
                ("masked_select", &[x, mask], _, &[count]) => net.masked_select(x, mask, count),
                ("concat", parts, &[axis], _) => net.concat(parts, axis),
                ("pad", &[x], &[axis, before, after], _) => net.pad(x, axis, before, after),
                ("gather", &[x], [axis, indices @ ..], _) => net.gather(x, *axis, indices),
                ("take", &[x, indices], &[axis], _) => net.take(x, axis, indices),
                ("take_along", &[x, indices], &[axis], _) => net.take_along(x, axis, indices),
                ("top_k", &[x], &[axis, count], _) => net.top_k(x, axis, count).map(|it| it.1),
                ("multinomial", &[x], &[count, repeats], _) => {
                    net.multinomial(x, count, repeats > 0)
                }
                ("permute", &[x], order, _) => net.permute(x, order),
                ("reduce_sum", &[x], &[axis], _) => net.reduce_sum(x, axis),
                ("reduce_mean", &[x], &[axis], _) => net.reduce_mean(x, axis),
                ("reduce_prod", &[x], &[axis], _) => net.reduce_prod(x, axis),
                _ => return None,
            })
        })
    }

    /// Likewise for those that slide windows.
    fn slide(&mut self, op: &str, inputs: Vec<Var>, windows: Vec<Sliding>) -> PyResult<Var> {
        let (inputs, windows) = (vars(&inputs), Vec::from_iter(windows.into_iter().map(window)));
        self.guarded(op, |net| match (op, &inputs[..]) {
            ("conv", &[x, kernel]) => Some(net.conv(x, kernel, &windows)),
            ("max_pool", &[x]) => Some(net.max_pool(x, &windows)),
            ("mean_pool", &[x]) => Some(net.mean_pool(x, &windows)),
            _ => None,
        })
    }

    #[staticmethod]
    fn results(sliding: Sliding, len: usize) -> Option<usize> {
        window(sliding).results(len)
    }

    fn values(&mut self, dims: Vec<usize>, values: PyReadonlyArray1<f32>) -> PyResult<Var> {
        let values = values.as_slice()?;
        self.guarded("values", |net| Some(net.values(&dims, values)))
    }

    fn einsum(&mut self, equation: &str, operands: Vec<Var>) -> PyResult<Var> {
        self.guarded("einsum", |net| Some(net.einsum(equation, &vars(&operands))))
    }

    fn lstm_cell(&mut self, gates: Var, cell: Var) -> PyResult<(Var, Var)> {
        let mut next = cell.0;
        let hidden = self.guarded("lstm_cell", |net| {
            Some(net.lstm_cell(gates.0, cell.0).inspect(|both| next = both.1).map(|both| both.0))
        })?;
        Ok((hidden, Var(next)))
    }

    fn data_norm(&mut self, name: &str, x: Var) -> PyResult<Var> {
        self.guarded("data_norm", |net| Some(net.data_norm(name, x.0)))
    }

    fn shape(&mut self, x: Var) -> PyResult<Vec<Len>> {
        Ok(self.net()?.shape(x.0).map_err(raise)?.into_iter().map(Len).collect())
    }

    fn output(&mut self, name: &str, value: Var, label: Option<Var>) -> PyResult<()> {
        self.net()?.output(name, value.0, label.map(|label| label.0)).map_err(raise)
    }
}

impl Builder {
    pub fn take(&mut self) -> PyResult<graph::Builder> {
        self.net.take().ok_or_else(used_up)
    }

    /// Adds an op at the present stage. `build` gives `None` if it does not know it.
    fn guarded(
        &mut self,
        op: &str,
        build: impl FnOnce(&mut graph::Builder) -> Option<Result<graph::Var, GraphError>>,
    ) -> PyResult<Var> {
        let device = self.stage.map(|at| if at == 0 { Device::Trainer } else { Device::Heter(at) });
        let result = match device {
            Some(device) => {
                self.net()?.device_guard(device, |net| Ok(build(net))).map_err(raise)?
            }
            None => build(self.net()?),
        };
        built(
            result
                .ok_or_else(|| misuse(format!("the builder has no `{op}` of these arguments")))?,
        )
    }

    fn net(&mut self) -> PyResult<&mut graph::Builder> {
        self.net.as_mut().ok_or_else(used_up)
    }
}

pub fn vars(vars: &[Var]) -> Vec<graph::Var> {
    vars.iter().map(|var| var.0).collect()
}

fn used_up() -> PyErr {
    misuse("this builder has already become a program")
}

fn built(result: Result<graph::Var, GraphError>) -> PyResult<Var> {
    result.map(Var).map_err(raise)
}

fn lookup(ids: Var, padding: Option<u64>) -> Lookup {
    padding.into_iter().fold(ids.0.into(), Lookup::padding_id)
}

fn window((size, stride, dilation, padding): Sliding) -> Window {
    let window = Window::new(size).stride(stride).dilation(dilation);
    padding.map_or(window.same_padding(), |(before, after)| window.padding(before, after))
}

fn initializer((kind, numbers): Start) -> PyResult<Initializer> {
    Ok(match (kind.as_str(), numbers.as_slice()?) {
        ("constant", &[value]) => Initializer::constant(value),
        ("uniform", &[low, high]) => Initializer::between(low, high),
        ("normal", &[mean, std]) => Initializer::normal(mean, std),
        ("truncated_normal", &[mean, std]) => Initializer::truncated_normal(mean, std),
        ("values", values) => Initializer::values(values.to_vec()),
        _ => return Err(misuse(format!("there is no initializer `{kind}` of these numbers"))),
    })
}
