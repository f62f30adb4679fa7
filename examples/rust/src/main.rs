//! Reads a handwritten digit, with a model that build.rs has compiled into this program.

mod digits {
    include!(concat!(env!("OUT_DIR"), "/digits.rs"));
}

const SEVEN: [[u8; 8]; 8] = [
    [0, 0, 5, 16, 12, 2, 0, 0],
    [0, 0, 4, 11, 16, 10, 0, 0],
    [0, 0, 0, 0, 14, 11, 0, 0],
    [0, 0, 2, 4, 14, 14, 2, 0],
    [0, 0, 13, 16, 16, 10, 4, 0],
    [0, 0, 3, 10, 14, 0, 0, 0],
    [0, 0, 0, 15, 5, 0, 0, 0],
    [0, 0, 6, 11, 0, 0, 0, 0],
];

fn main() -> Result<(), digits::Error> {
    let pixels: Vec<f32> = SEVEN.into_iter().flatten().map(f32::from).collect();
    let probabilities = digits::run(1, &pixels)?.out_probabilities.data;
    for (digit, probability) in probabilities.into_iter().enumerate().filter(|&(_, probability)| probability > 0.5) {
        println!("{digit}, with probability {probability:.4}");
    }
    Ok(())
}
