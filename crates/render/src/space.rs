//! A GPU thread knows only its number, and pays a division for each dimension to find its
//! elements. So dimensions that every operand steps through evenly are first merged.

use rushlight_kernel::{Layout, Shape, Strides, merge_dims};

/// Some dimensions that several operands walk together, merged into as few as possible.
///
/// Point number `i` has the coordinates of `i` in the row-major order of `sizes`. An operand's
/// element there lies at its layout's offset, plus each coordinate times its stride.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Space {
    /// Outermost first, and at least one. A size is 1 only if it is the only one.
    pub sizes: Shape,
    /// For each operand, a stride for each size.
    pub strides: Vec<Strides>,
}

impl Space {
    /// Walks `dims` of the layouts, outermost first, with the sizes that the first layout has.
    /// Merging does not change the order in which points are numbered.
    pub fn new(layouts: &[&Layout], dims: impl IntoIterator<Item = usize>) -> Self {
        let dims = Shape::from_iter(dims);
        let merged = merge_dims(&layouts[0].shape, layouts.iter().copied(), dims.into_iter().rev());
        let strides_of = |layout: &&Layout| {
            merged.iter().rev().map(|dim| layout.strides[dim.innermost]).collect()
        };
        let mut space = Self {
            sizes: merged.iter().rev().map(|dim| dim.size).collect(),
            strides: layouts.iter().map(strides_of).collect(),
        };
        if space.sizes.is_empty() {
            space.sizes.push(1);
            for strides in &mut space.strides {
                strides.push(0);
            }
        }
        space
    }

    /// Walks all dimensions, in the order that the first layout lies in memory.
    pub fn in_memory_order(layouts: &[&Layout]) -> Self {
        Self::new(layouts, layouts[0].order())
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.sizes.len()
    }

    /// The number of points.
    pub fn numel(&self) -> usize {
        self.sizes.iter().product()
    }

    /// An operand's stride along the innermost dimension.
    pub fn inner_stride(&self, operand: usize) -> isize {
        self.strides[operand][self.rank() - 1]
    }
}

/// The expression for each coordinate of point number `index`, outermost first. `size` spells
/// the size of a dimension. Only `/` and `%` are used, and the outermost size is not.
pub fn unravel(index: &str, rank: usize, size: impl Fn(usize) -> String) -> Vec<String> {
    let mut rest = index.to_string();
    let mut coordinates = vec![String::new(); rank];
    for dim in (0..rank).rev() {
        coordinates[dim] =
            if dim == 0 { rest.clone() } else { format!("({rest} % {})", size(dim)) };
        rest = format!("({rest} / {})", size(dim));
    }
    coordinates
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(layout: &Layout) -> Vec<usize> {
        let mut found = Vec::new();
        layout.for_each_index(|index| found.push(layout.address(index)));
        found
    }

    #[test]
    fn merging_keeps_every_address_in_its_place() {
        let base = Layout::contiguous(&[2, 1, 3, 4]);
        let views = [
            (base.clone(), 1),
            (base.flip(0).flip(2).flip(3), 1),
            (base.flip(3), 2),
            (Layout::contiguous(&[3, 4]).expand(&base.shape), 2),
            (Layout::contiguous(&[3, 1]).expand(&base.shape), 3),
            (Layout::contiguous(&[2, 1, 3, 8]).slice(3, 1, 4, 2), 1),
        ];
        for (view, rank) in views {
            let space = Space::in_memory_order(&[&base, &view]);
            assert_eq!(space.rank(), rank, "{view:?}");
            let shape = space.sizes;
            let strides = space.strides[1].clone();
            let merged = Layout { shape, strides, offset: view.offset };
            assert_eq!(addresses(&merged), addresses(&view), "{view:?}");
        }
    }

    #[test]
    fn a_single_element_still_has_a_dimension() {
        let space = Space::in_memory_order(&[&Layout::contiguous(&[])]);
        assert_eq!((space.rank(), space.numel(), space.inner_stride(0)), (1, 1, 0));
    }

    #[test]
    fn coordinates_come_outermost_first() {
        let coordinates = unravel("i", 3, |dim| format!("n{dim}"));
        assert_eq!(coordinates, ["((i / n2) / n1)", "((i / n2) % n1)", "(i % n2)"]);
    }
}
