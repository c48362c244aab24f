//! Crops an image, separates its colours and halves its size, each with one copy and no kernel of our own.

use cuda_safe::{Device, Result};

/// Rows, columns and colours.
const SHAPE: [usize; 3] = [6, 8, 3];

/// Runs the example.
pub fn main() -> Result<()> {
    let stream = Device::get(0)?.primary_context()?.new_stream()?;
    let at = |row: u8, column: u8, colour: u8| (row * 8 + column) * 3 + colour;
    let pixels: Vec<u8> = (0..6 * 8 * 3).collect();
    let buffer = stream.upload(&pixels)?;
    // A view only describes memory, so it costs nothing and can be copied.
    let image = buffer.view(SHAPE)?;

    let crop = stream.download(image.slice((2..4, 5..7, ..1))?)?;
    assert_eq!(crop, [at(2, 5, 0), at(2, 6, 0), at(3, 5, 0), at(3, 6, 0)]);

    let mut planes = stream.zeroed::<u8>(pixels.len())?;
    stream.copy(planes.view_mut([3, 6, 8])?, image.permute([2, 0, 1])?)?;
    let green = stream.download(planes.region(48..96)?)?;
    assert!(green.iter().eq(pixels[1..].iter().step_by(3)));

    let half = stream.download(image.step_by([2, 2, 1])?)?;
    assert_eq!(half.len(), pixels.len() / 4);
    assert_eq!(half[3..6], [at(0, 2, 0), at(0, 2, 1), at(0, 2, 2)]);

    println!("cropped, separated and halved an image of {SHAPE:?}");
    Ok(())
}
