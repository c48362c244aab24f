fn a_guard_stays_on_its_thread(guard: cuda_safe::ContextGuard) {
    fn send(_: impl Send) {}
    send(guard);
}

fn main() {}
