//! The forms in which a capture takes its streams.

/// The streams of a capture, taken exclusively: `&mut Stream`, `[&mut Stream; N]`, `&mut [Stream]` or
/// `Vec<&mut Stream>`. The closure gets `&Stream`, `&[Stream; N]` or `&[Stream]`.
pub trait CaptureStreams: sealed::Streams {}

impl<S: sealed::Streams> CaptureStreams for S {}

mod sealed {
    use crate::Stream;

    pub trait Streams {
        type Lent: ?Sized;
        fn list(&self) -> Vec<&Stream>;
        fn lend(streams: &[Stream]) -> Option<&Self::Lent>;
    }

    impl Streams for &mut Stream {
        type Lent = Stream;
        fn list(&self) -> Vec<&Stream> {
            vec![self]
        }
        fn lend(streams: &[Stream]) -> Option<&Stream> {
            streams.first()
        }
    }

    impl<const N: usize> Streams for [&mut Stream; N] {
        type Lent = [Stream; N];
        fn list(&self) -> Vec<&Stream> {
            self.iter().map(|stream| &**stream).collect()
        }
        fn lend(streams: &[Stream]) -> Option<&[Stream; N]> {
            streams.try_into().ok()
        }
    }

    impl Streams for Vec<&mut Stream> {
        type Lent = [Stream];
        fn list(&self) -> Vec<&Stream> {
            self.iter().map(|stream| &**stream).collect()
        }
        fn lend(streams: &[Stream]) -> Option<&[Stream]> {
            Some(streams)
        }
    }

    impl Streams for &mut [Stream] {
        type Lent = [Stream];
        fn list(&self) -> Vec<&Stream> {
            self.iter().collect()
        }
        fn lend(streams: &[Stream]) -> Option<&[Stream]> {
            Some(streams)
        }
    }
}
