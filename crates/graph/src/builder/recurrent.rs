//! Recurrent layers, unrolled over their steps. Gates lie side by side, in cuDNN's order.

use super::{Builder, Built, Var};
use crate::{Activation, GraphError};

impl Builder {
    /// One step of a GRU, which gives the next `hidden`. The first two arguments are the step's
    /// input and `hidden`, each through its own linear layer to the reset gate, the update gate
    /// and the candidate.
    pub fn gru_cell(&mut self, of_input: Var, of_hidden: Var, hidden: Var) -> Built {
        let [x_reset, x_update, x_new] = self.gates(of_input)?;
        let [h_reset, h_update, h_new] = self.gates(of_hidden)?;
        let reset = self.add(x_reset, h_reset).and_then(|sum| self.sigmoid(sum))?;
        let update = self.add(x_update, h_update).and_then(|sum| self.sigmoid(sum))?;
        let recalled = self.mul(reset, h_new)?;
        let candidate = self.add(x_new, recalled).and_then(|sum| self.tanh(sum))?;
        let kept = self.sub(hidden, candidate).and_then(|gap| self.mul(gap, update))?;
        self.add(kept, candidate)
    }

    /// One step of an LSTM, which gives the next hidden state and `cell`. `gates` holds the input
    /// gate, the forget gate, the candidate and the output gate, before their activations.
    pub fn lstm_cell(&mut self, gates: Var, cell: Var) -> Result<(Var, Var), GraphError> {
        let [input, forget, candidate, output] = self.gates(gates)?;
        let (input, candidate) = (self.sigmoid(input)?, self.tanh(candidate)?);
        let kept = self.sigmoid(forget).and_then(|forget| self.mul(forget, cell))?;
        let cell = self.mul(input, candidate).and_then(|new| self.add(kept, new))?;
        let (output, squashed) = (self.sigmoid(output)?, self.tanh(cell)?);
        Ok((self.mul(output, squashed)?, cell))
    }

    /// A GRU over `[batch, steps, inputs]`, which gives `[batch, steps, size]`. Its new parameters
    /// are those of two [`fc`](Self::fc) layers, `NAME.input` and `NAME.hidden`.
    pub fn gru(&mut self, name: &str, x: Var, size: usize) -> Built {
        self.unroll(name, x, [size, 3], |net, of_input, of_hidden, [hidden, _]| {
            net.gru_cell(of_input, of_hidden, hidden).map(|hidden| [hidden; 2])
        })
    }

    /// An LSTM, with the shapes and the parameters of [`gru`](Self::gru).
    pub fn lstm(&mut self, name: &str, x: Var, size: usize) -> Built {
        self.unroll(name, x, [size, 4], |net, of_input, of_hidden, [_, cell]| {
            let gates = net.add(of_input, of_hidden)?;
            net.lstm_cell(gates, cell).map(Into::into)
        })
    }

    fn unroll(
        &mut self,
        name: &str,
        x: Var,
        [size, gates]: [usize; 2],
        step: impl Fn(&mut Self, Var, Var, [Var; 2]) -> Result<[Var; 2], GraphError>,
    ) -> Built {
        let (width, rows) = (size.saturating_mul(gates), self.axis_len(x, 0)?);
        let inputs = self.fc(&format!("{name}.input"), x, width, Activation::Identity)?;
        let (weight, bias) = self.fc_weights(&format!("{name}.hidden"), size, width)?;
        let zero = self.constant(0.0)?;
        let (mut state, mut outputs) =
            ([self.broadcast_to(zero, &[rows, size.into()])?; 2], vec![]);
        for at in 0..self.fixed_len(x, 1)? {
            let input = self.slice(inputs, 1, at..at + 1)?;
            let input = self.reshape_to(input, &[rows, width.into()])?;
            let of_hidden = self.linear(state[0], weight, bias, Activation::Identity)?;
            state = step(self, input, of_hidden, state)?;
            outputs.push(state[0]);
        }
        self.stack(&outputs, 1)
    }

    fn gates<const N: usize>(&mut self, x: Var) -> Result<[Var; N], GraphError> {
        let last = self.axis_before(x, 0)?;
        let parts = self.split(x, last, &[self.fixed_len(x, last)? / N; N])?;
        Ok(std::array::from_fn(|at| parts[at]))
    }
}
