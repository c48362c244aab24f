//! One quantity on one subdomain, in device memory.

use cuda_safe::{DeviceBuffer, Result, Stream, View, ViewMut};

/// A box of cells, inside one layer of ghost cells. Those at a wall stay zero.
pub struct Field {
    cells: DeviceBuffer<f64>,
    /// Without the ghost cells.
    shape: [usize; 3],
}

impl Field {
    /// Returns a field of zeros.
    pub fn zeroed(stream: &Stream, shape: [usize; 3]) -> Result<Self> {
        let cells = stream.zeroed(shape.iter().map(|len| len + 2).product())?;
        Ok(Self { cells, shape })
    }

    /// Returns a field of these values.
    pub fn upload(stream: &Stream, values: View<'_, f64, 3>) -> Result<Self> {
        let mut field = Self::zeroed(stream, values.shape())?;
        stream.copy(field.interior_mut()?, values)?;
        Ok(field)
    }

    /// Returns all its cells.
    pub fn with_ghosts(&self) -> Result<View<'_, f64, 3>> {
        self.cells.view(self.shape.map(|len| len + 2))
    }

    /// Returns the cells that are its own.
    pub fn interior(&self) -> Result<View<'_, f64, 3>> {
        self.with_ghosts()?.slice(self.shape.map(|len| 1..len + 1))
    }

    /// Returns them for writing.
    pub fn interior_mut(&mut self) -> Result<ViewMut<'_, f64, 3>> {
        let all = self.cells.view_mut(self.shape.map(|len| len + 2))?;
        all.slice(self.shape.map(|len| 1..len + 1))
    }

    /// Fills the ghost cells on both sides of the cut between this field and the one above it in z.
    pub fn exchange_halos(&mut self, stream: &Stream, above: &mut Self) -> Result<()> {
        let top = self.shape[0];
        stream.copy(above.plane_mut(0)?, self.plane_mut(top)?.as_view())?;
        stream.copy(self.plane_mut(top + 1)?, above.plane_mut(1)?.as_view())
    }

    /// Returns a plane without its rim. Plane 0 is the lower one of ghost cells.
    fn plane_mut(&mut self, z: usize) -> Result<ViewMut<'_, f64, 3>> {
        let [_, ny, nx] = self.shape;
        let all = self.cells.view_mut(self.shape.map(|len| len + 2))?;
        all.slice([z..z + 1, 1..ny + 1, 1..nx + 1])
    }
}
