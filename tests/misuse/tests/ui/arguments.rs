use cuda_safe::{Function, LaunchConfig, Stream};

#[derive(Clone, Copy)]
struct NotPod(u8, u32);

fn the_note_says_what_to_do(stream: &Stream, kernel: &Function, config: LaunchConfig) {
    let _ = unsafe { stream.launch(kernel, config, (1u32, true)) };
    let _ = unsafe { stream.launch(kernel, config, (NotPod(1, 2),)) };
}

fn main() {}
