//! Scaled dot-product attention.

use super::{Builder, Built, Var};

impl Builder {
    /// Attention of `heads` heads, over queries, keys and values that are `[batch, places, width]`
    /// and have been through their linear layers. Gives the queries' places with the values' width.
    ///
    /// `bias` is added to the scores, and broadcasts to `[batch, heads, queries, keys]`: a large
    /// negative number hides a key. `dropout` is the rate for the shares of attention.
    pub fn attention(
        &mut self,
        [queries, keys, values]: [Var; 3],
        heads: usize,
        bias: Option<Var>,
        dropout: f32,
    ) -> Built {
        let width = self.fixed_len(values, 2)?;
        let [queries, keys, values] = [queries, keys, values].map(|x| self.by_head(x, heads));
        let (queries, keys) = (queries?, self.transpose(keys?, 2, 3)?);
        let queries =
            self.scale(queries, 1.0 / (self.fixed_len(queries, 3)? as f32).sqrt(), 0.0)?;
        let scores = self.matmul(queries, keys)?;
        let scores = bias.map_or(Ok(scores), |bias| self.add(scores, bias))?;
        let shares = self.softmax(scores).and_then(|shares| self.dropout(shares, dropout))?;
        let mixed = self.matmul(shares, values?).and_then(|x| self.transpose(x, 1, 2))?;
        self.regroup(mixed, 2..4, &[width.into()])
    }

    /// `[batch, heads, places, width / heads]`
    fn by_head(&mut self, x: Var, heads: usize) -> Built {
        let width = self.fixed_len(x, 2)?;
        if self.def(x)?.shape.rank() != 3 || !width.is_multiple_of(heads) {
            return Err(self.misfit(x, format_args!("but must be places that {heads} heads share")));
        }
        let x = self.regroup(x, 2..3, &[heads.into(), (width / heads).into()])?;
        self.transpose(x, 1, 2)
    }
}
