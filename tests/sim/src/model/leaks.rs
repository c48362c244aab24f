//! What the program has made and not given back.

use super::State;
use super::memory::Kind;
use super::stream::Role;
use super::table::{Handle, Table};

impl State {
    /// Whether a call that would have destroyed this handle or address, born at that ticket, was made to fail.
    fn is_excused(&self, handle: u64, born: u64) -> bool {
        self.calls
            .excused
            .get(&handle)
            .is_some_and(|&failed| failed > born)
    }

    /// Nothing can be given back on a device that has faulted, so its objects do not count.
    fn counts(&self, handle: u64, born: u64, owner: Handle) -> bool {
        let context = self.contexts.get(owner);
        !self.is_excused(handle, born)
            && !self.is_excused(owner, born)
            && !context.is_ok_and(|context| self.healthy(context.device).is_err())
    }

    fn list<T>(
        &self,
        table: &Table<T>,
        made: impl Fn(Handle, &T) -> bool,
        each: &mut dyn FnMut(&'static str),
    ) {
        for (handle, slot) in table.iter() {
            if made(handle, &slot.value) && self.counts(handle, slot.born, slot.owner) {
                each(table.kind);
            }
        }
    }

    /// Calls `each` with the kind of every live object.
    pub fn leaks(&self, each: &mut dyn FnMut(&'static str)) {
        for device in self.devices.iter().filter(|device| device.fault.is_none()) {
            (device.excused_retains..device.retains).for_each(|_| each("primary retain"));
        }
        let healthy = |device| self.healthy(device).is_ok();
        let is_default = |pool| {
            self.devices
                .iter()
                .any(|device| device.default_pool == pool)
        };
        self.list(
            &self.contexts,
            |handle, it| !self.is_primary(handle) && healthy(it.device),
            each,
        );
        self.list(
            &self.streams,
            |_, it| matches!(it.role, Role::Blocking | Role::NonBlocking),
            each,
        );
        self.list(
            &self.pools,
            |handle, it| !it.destroyed && !is_default(handle) && healthy(it.device),
            each,
        );
        self.list(&self.arrays, |_, array| !array.is_level, each);
        self.list(&self.physical, |_, it| healthy(it.device), each);
        self.list(&self.partitions, |_, it| healthy(it.device), each);
        self.list(&self.events, |_, _| true, each);
        self.list(&self.mipmaps, |_, _| true, each);
        self.list(&self.images, |_, _| true, each);
        self.list(&self.modules, |_, _| true, each);
        self.list(&self.links, |_, _| true, each);
        self.list(
            &self.graphs,
            |handle, it| it.parent.is_none() && !it.is_broken && !self.is_being_captured(handle),
            each,
        );
        self.list(&self.executables, |_, _| true, each);
        self.list(&self.user_objects, |_, _| true, each);
        for block in self.memory.blocks.values() {
            let kind = match block.kind {
                Kind::Plain => "device memory",
                Kind::Opened(..) => "opened memory",
                Kind::Pool(_) => "pool memory",
                Kind::HostAllocated(_) => "host memory",
                Kind::Registered { .. } => "registered host range",
                Kind::Reserved(_) => "reserved addresses",
                Kind::Internal => continue,
            };
            let (life, site) = (block.called, block.site);
            if (life.size > 0 || matches!(block.kind, Kind::Reserved(_)))
                && healthy(site.device)
                && self.counts(block.base, life.born, site.context)
            {
                each(kind);
            }
        }
    }
}
