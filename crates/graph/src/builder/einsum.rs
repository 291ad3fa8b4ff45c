//! Einstein's summation, as transposes and matrix products.

use super::{Builder, Built, Var};
use crate::{Dim, GraphError};

/// A variable, and a letter for each of its axes.
type Term = (Var, Vec<char>);

impl Builder {
    /// NumPy's `einsum`, such as `"bik,bjk->bij"`. The equation names the result's axes after
    /// `->`, and no letter stands twice in one term.
    pub fn einsum(&mut self, equation: &str, operands: &[Var]) -> Built {
        let refusal =
            |problem| GraphError::setting("einsum", format!("is `{equation}`; {problem}"));
        let letters = |term: &str| Vec::from_iter(term.chars().filter(|it| !it.is_whitespace()));
        let (left, result) = equation.split_once("->").ok_or_else(|| refusal("add `->`"))?;
        let (names, result) = (Vec::from_iter(left.split(',').map(letters)), letters(result));
        let is_plain = |term: &Vec<char>| {
            term.iter().enumerate().all(|(at, it)| it.is_alphabetic() && !term[..at].contains(it))
        };
        if !names.iter().chain([&result]).all(is_plain) {
            return Err(refusal("name each axis of a term by a letter of its own"));
        }
        let ranks = operands.iter().map(|&x| self.shape(x).map(|axes| axes.len()));
        if !ranks.collect::<Result<Vec<_>, _>>()?.into_iter().eq(names.iter().map(Vec::len)) {
            return Err(refusal("give a term for each operand, with a letter for each axis"));
        }
        if !result.iter().all(|letter| names.iter().any(|term| term.contains(letter))) {
            return Err(refusal("the result has a letter that no operand has"));
        }
        let needed_after = |at: usize| [&names[at + 1..].concat()[..], &result].concat();
        let mut total = self.summed((operands[0], names[0].clone()), &needed_after(0))?;
        for at in 1..operands.len() {
            let needed = needed_after(at);
            let next = (operands[at], names[at].clone());
            let next = self.summed(next, &[&needed[..], &total.1].concat())?;
            total = self.contracted(total, next, &needed)?;
        }
        self.ordered(&total, &result)
    }

    /// Sums over the axes that are not `needed`.
    fn summed(&mut self, (mut x, mut letters): Term, needed: &[char]) -> Result<Term, GraphError> {
        while let Some(axis) = letters.iter().position(|letter| !needed.contains(letter)) {
            x = self.reduce_sum(x, axis)?;
            letters.remove(axis);
        }
        Ok((x, letters))
    }

    /// The product of two terms, summed over the letters that they share and are not `needed`.
    fn contracted(&mut self, a: Term, b: Term, needed: &[char]) -> Result<Term, GraphError> {
        let (shared, rows): (Vec<char>, Vec<char>) = a.1.iter().partition(|it| b.1.contains(it));
        let (leading, inner): (Vec<char>, Vec<char>) =
            shared.iter().partition(|it| needed.contains(it));
        let columns = Vec::from_iter(b.1.iter().copied().filter(|it| !shared.contains(it)));
        let (left, [of_rows, _]) = self.as_matrices(&a, [&leading, &rows, &inner])?;
        let (right, [_, of_columns]) = self.as_matrices(&b, [&leading, &inner, &columns])?;
        let (product, first) = (self.matmul(left, right)?, leading.len());
        let product = self.regroup(product, first..first + 2, &[of_rows, of_columns].concat())?;
        Ok((product, [leading, rows, columns].concat()))
    }

    /// With the letters in these three groups, of which the last two become one axis each. Also
    /// gives the axes that those were.
    fn as_matrices(
        &mut self,
        term: &Term,
        groups: [&[char]; 3],
    ) -> Result<(Var, [Vec<Dim>; 2]), GraphError> {
        let x = self.ordered(term, &groups.concat())?;
        let (axes, first) = (self.shape(x)?, groups[0].len());
        let (rows, columns) = axes[first..].split_at(groups[1].len());
        let product = |axes: &[Dim]| axes.iter().copied().try_fold(Dim::from(1), Dim::times);
        let lens = product(rows).zip(product(columns));
        let lens = lens.ok_or_else(|| self.misfit(x, "and two axes of the batch cannot merge"))?;
        Ok((self.regroup(x, first..axes.len(), &[lens.0, lens.1])?, [rows.into(), columns.into()]))
    }

    fn ordered(&mut self, (x, letters): &Term, wanted: &[char]) -> Built {
        let order = wanted.iter().filter_map(|it| letters.iter().position(|letter| letter == it));
        self.permute(*x, &Vec::from_iter(order))
    }
}
