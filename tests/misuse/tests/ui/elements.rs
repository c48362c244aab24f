// Generic, because the message for a named type such as `bool` lists types of this processor.
fn an_element_must_be_pod<T: Copy + Send + Sync + 'static>(stream: &cuda_safe::Stream) {
    let _ = stream.zeroed::<T>(1);
    let _ = stream.context().zeroed_pinned::<T>(1);
}

fn main() {}
