//! The pixels under a strip of windows, as f32 with their channels adjacent. An image that is so
//! already is read where it lies, and any other is packed a strip at a time.

use core::ops::Range;

use rushlight_kernel::{Buffer, DType, Result, Spec};

use super::line::WindowLine;
use super::lookahead::Lookahead;
use super::strips::Strip;
use crate::conv::slide::{Slide, inside};
use crate::matmul::{Matrix, Microkernels, RowRun, ScratchMatrix, Sum};
use crate::scratch::Scratch;
use crate::simd::{Float, MAX_LANES, Vector, vectorized, with_vector};
use crate::{Level, cache};

/// A batch of images, and how windows slide over them.
pub(super) struct SourceImages {
    /// The first line of the first image, as pixels by channels.
    first_line: Matrix,
    height: usize,
    image_stride: isize,
    line_stride: isize,
    pub slides: [Slide; 2],
    conversion: Conversion,
    is_beyond_cache: bool,
}

enum Conversion {
    None,
    /// Halves are widened, and any order of strides becomes channels last.
    Floats(&'static Microkernels<f32>),
    /// Bytes, whose channels are adjacent, lose their zero point.
    Bytes {
        zero: u8,
        widen: unsafe fn(&Matrix, u8, ScratchMatrix<f32>),
    },
}

impl SourceImages {
    pub fn of_floats(level: Level, spec: &Spec, slides: [Slide; 2]) -> Self {
        let [pixel_stride, channel_stride] = Matrix::new(spec, [3, 1]).strides;
        if spec.dtype == DType::F32 && channel_stride == 1 && pixel_stride > 0 {
            Self::new(spec, slides, Conversion::None)
        } else {
            Self::new(spec, slides, Conversion::Floats(f32::kernels(level)))
        }
    }

    /// The channels must be adjacent.
    pub fn of_bytes(level: Level, spec: &Spec, slides: [Slide; 2], zero: u8) -> Self {
        let widen = with_vector!(level, V => widen_bytes::<V> as _);
        Self::new(spec, slides, Conversion::Bytes { zero, widen })
    }

    fn new(spec: &Spec, slides: [Slide; 2], conversion: Conversion) -> Self {
        let layout = &spec.layout;
        Self {
            first_line: Matrix::new(spec, [3, 1]),
            height: layout.shape[2],
            image_stride: layout.strides[0],
            line_stride: layout.strides[2],
            slides,
            conversion,
            is_beyond_cache: spec.bytes() > cache::sizes().l2,
        }
    }

    pub fn is_packed(&self) -> bool {
        !matches!(self.conversion, Conversion::None)
    }

    /// # Safety
    /// `buffer` holds the images, which have the strip's image and channels.
    pub unsafe fn under(&self, buffer: &Buffer, strip: &Strip) -> Result<StripPixels> {
        let lines = covered(self.slides[0], &strip.lines, self.height);
        let columns = covered(self.slides[1], &strip.columns, self.first_line.shape[0]);
        let offset =
            strip.image as isize * self.image_stride + lines.start as isize * self.line_stride;
        let line = self.first_line.within(buffer).moved(offset);
        let line = line.part(columns.clone(), strip.channels.clone());
        let mut pixels = StripPixels {
            start: line.at(0, 0),
            line_step: self.line_stride,
            pixel_step: line.strides[0] as usize,
            lines,
            columns,
            channels: strip.channels.len(),
            slides: self.slides,
            prefetches: self.is_beyond_cache && !self.is_packed(),
            _copy: None,
        };
        if self.is_packed() {
            // SAFETY: these pixels lie in the caller's image.
            unsafe { self.pack(line, &mut pixels) }?;
        }
        Ok(pixels)
    }

    /// Copies the pixels, given the first of their lines, and has them refer to the copy.
    ///
    /// # Safety
    /// They are in bounds.
    unsafe fn pack(&self, first_line: Matrix, pixels: &mut StripPixels) -> Result<()> {
        let pitch = pixels.channels.next_multiple_of(MAX_LANES);
        let line_len = pixels.columns.len() * pitch;
        let copy = Scratch::new::<f32>(pixels.lines.len() * line_len)?;
        // Lines that follow one another are copied as one, which reads each channel in a longer run.
        let [width, _] = first_line.shape;
        let lines_adjoin = self.line_stride == width as isize * first_line.strides[0];
        let lines_at_once = if lines_adjoin { pixels.lines.len().max(1) } else { 1 };
        for line in (0..pixels.lines.len()).step_by(lines_at_once) {
            let offset = line as isize * self.line_stride;
            let run =
                RowRun { offset, stride: first_line.strides[0], count: lines_at_once * width };
            let from = first_line.with_rows(run);
            let to =
                ScratchMatrix { start: copy.pointer::<f32>().wrapping_add(line * line_len), pitch };
            match self.conversion {
                Conversion::None => {}
                // SAFETY: the lines are the caller's, and the copy has a row for each pixel.
                Conversion::Floats(kernels) => unsafe {
                    kernels.copy(&from, to.start, pitch as isize)
                },
                // SAFETY: as above.
                Conversion::Bytes { zero, widen } => unsafe { widen(&from, zero, to) },
            }
        }
        pixels.start = copy.pointer();
        pixels.line_step = line_len as isize;
        pixels.pixel_step = pitch;
        pixels._copy = Some(copy);
        Ok(())
    }
}

/// The pixels from the first tap of some windows to the last, within a dimension of `len`.
fn covered(slide: Slide, windows: &Range<usize>, len: usize) -> Range<usize> {
    let first = slide.at(windows.start, 0);
    let last = slide.at(windows.end - 1, slide.size.saturating_sub(1));
    let clamp = |pixel: isize| pixel.clamp(0, len as isize) as usize;
    clamp(first)..clamp(last + 1)
}

/// Some lines, columns and channels of one image. Distances are in floats.
pub(super) struct StripPixels {
    start: *const f32,
    line_step: isize,
    pixel_step: usize,
    lines: Range<usize>,
    columns: Range<usize>,
    channels: usize,
    slides: [Slide; 2],
    prefetches: bool,
    _copy: Option<Scratch>,
}

impl StripPixels {
    /// Some of the strip's windows, on one of its lines.
    #[inline]
    pub fn windows(&self, line: usize, columns: Range<usize>) -> WindowLine {
        let [down, across] = self.slides;
        let top = down.at(line, 0) - self.lines.start as isize;
        let tap_rows = inside(top, down.dilation, down.size, self.lines.len());
        let first_line = top + (tap_rows.start * down.dilation) as isize;
        let origin = across.at(columns.start, 0) - self.columns.start as isize;
        WindowLine {
            tap_rows,
            first_pixel: self.start.wrapping_offset(first_line.wrapping_mul(self.line_step)),
            tap_row_step: (down.dilation as isize).wrapping_mul(self.line_step),
            width: self.columns.len(),
            pixel_step: self.pixel_step,
            across: Slide { origin, ..across },
            windows: columns.len(),
            channels: self.channels,
            next_pixels: self.lookahead(line + 1, columns.start),
            results: Lookahead::NOTHING,
        }
    }

    /// The lines that the windows on `line` are the first to read, from the window in `column`.
    #[inline]
    pub fn lookahead(&self, line: usize, column: usize) -> Lookahead {
        const SIZE: isize = size_of::<f32>() as isize;
        if !self.prefetches {
            return Lookahead::NOTHING;
        }
        let [down, across] = self.slides;
        let lines = down.stride.min(down.size);
        let y = down.at(line, down.size - lines) - self.lines.start as isize;
        let x = across.at(column, 0) - self.columns.start as isize;
        let offset = y.wrapping_mul(self.line_step).wrapping_add(x * self.pixel_step as isize);
        Lookahead {
            start: self.start.wrapping_offset(offset) as usize,
            lines,
            line_step: (down.dilation as isize).wrapping_mul(self.line_step * SIZE),
            pixel_step: self.pixel_step as isize * SIZE,
            channel_step: SIZE as usize,
        }
    }

    /// The pixels of one of the lines, as rows.
    pub fn line(&self, line: usize) -> ScratchMatrix<f32> {
        let start = self.start.wrapping_offset((line - self.lines.start) as isize * self.line_step);
        ScratchMatrix { start: start.cast_mut(), pitch: self.pixel_step }
    }
}

/// Writes each row of bytes as whole vectors of floats, less `zero`.
///
/// # Safety
/// The rows are in bounds, with their columns adjacent, and `to` has one for each.
unsafe fn widen_bytes<V: Vector>(from: &Matrix, zero: u8, to: ScratchMatrix<f32>) {
    let from = *from;
    let [rows, cols] = from.shape;
    vectorized!(V, {
        for row in 0..rows {
            for col in (0..cols).step_by(V::LANES) {
                // Part of a vector of bytes is slow to load, so the last overlaps the one before.
                let col = col.min(cols.saturating_sub(V::LANES));
                // SAFETY: the load stops at the end of the row, and `to` has whole vectors.
                unsafe {
                    let values: V = u8::load_up_to(from.at::<u8>(row, 0).add(col), cols - col);
                    (values - V::splat(zero.into())).store(to.row(row).add(col));
                }
            }
        }
    })
}
