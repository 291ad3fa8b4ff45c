/// A rule's state, which its formula takes piece by piece: each plane, and then the scalars.
///
/// In a row they follow each other. For a part of a dense parameter they lie apart.
pub(crate) trait Planes<'a> {
    fn cut(&mut self, len: usize) -> &'a mut [f32];
}

impl<'a> Planes<'a> for &'a mut [f32] {
    #[inline(always)]
    fn cut(&mut self, len: usize) -> &'a mut [f32] {
        let (plane, rest) = std::mem::take(self).split_at_mut(len);
        *self = rest;
        plane
    }
}

impl<'a> Planes<'a> for &mut [&'a mut [f32]] {
    #[inline(always)]
    fn cut(&mut self, len: usize) -> &'a mut [f32] {
        self.iter_mut().find(|rest| !rest.is_empty()).map_or(&mut [], |rest| rest.cut(len))
    }
}
