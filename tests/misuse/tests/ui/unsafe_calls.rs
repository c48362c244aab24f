use cuda_safe::{Context, DeviceBuffer, Function, LaunchConfig, Stream};

fn each_needs_unsafe(
    context: &Context,
    stream: &Stream,
    kernel: &Function,
    buffer: DeviceBuffer<u8>,
) {
    let _ = stream.launch(kernel, LaunchConfig::new(1, 1), (0u32,));
    let _ = stream.uninit::<u8>(1);
    let _ = context.device().reset();
    let _ = context.load_image([0]);
    let _ = context.load_image_file("a.cubin");
    let _ = Context::from_raw(context.as_raw());
    let _ = Stream::from_raw(context, stream.as_raw());
    let _ = DeviceBuffer::<u8>::from_raw(context, 0, 0);
    cuda_safe::without_ordering(&buffer, |_| ());
    let _ = buffer.without_ordering();
}

fn main() {}
