//! A small machine for kernels to run on.

use std::sync::LazyLock;

use cuda_safe_ptx::{Fault, Image, Launch, Memory, Module};

/// The kernels that the suites share.
pub static COMMON: LazyLock<Module> =
    LazyLock::new(|| parse(include_str!("../../../kernels/common.ptx")));

/// The handle of the one texture or surface.
pub const HANDLE: u64 = 7;
/// The address of the first byte of memory.
const BASE: u64 = 0x7f00_0000_0000;

pub fn parse(text: &str) -> Module {
    Module::parse(text).unwrap_or_else(|error| panic!("{error}"))
}

/// The text of a module with one kernel, `test(out)`. The body is on line 7, and finds `out` in `%out`.
pub fn wrap(body: &str) -> String {
    format!(
        ".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry test(.param .u64 out) {{\n\
         .reg .b64 %out, %d<4>; .reg .b32 %r<4>; .reg .b16 %h<4>; .reg .pred %p<4>;\n\
         ld.param.u64 %out, [out];\n{body}\n}}\n"
    )
}

pub fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn bits(floats: impl IntoIterator<Item = f32>) -> Vec<u32> {
    floats.into_iter().map(f32::to_bits).collect()
}

/// Memory, one image, and the shape of the next launch.
pub struct Gpu {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: [u32; 3],
    pub shared: usize,
    pub globals: Vec<u64>,
    pub image: Option<Image>,
    /// The bytes of each of the image's levels, whose texels have 4 bytes.
    pub levels: Vec<Vec<u8>>,
    memory: Vec<u8>,
}

impl Gpu {
    pub fn new(grid: [u32; 3], block: [u32; 3]) -> Self {
        Self {
            grid,
            block,
            cluster: [1; 3],
            shared: 0,
            globals: vec![],
            image: None,
            levels: vec![],
            memory: vec![],
        }
    }

    /// Allocates memory, which ends exactly where the last allocation does.
    fn upload_bytes(&mut self, bytes: &[u8]) -> u64 {
        let start = self.memory.len().next_multiple_of(32);
        self.memory.resize(start, 0);
        self.memory.extend(bytes);
        BASE + start as u64
    }

    pub fn upload(&mut self, words: &[u32]) -> u64 {
        self.upload_bytes(&bytes(words))
    }

    pub fn place_globals(&mut self, module: &Module) {
        for global in module.globals() {
            let mut bytes = global.initial.clone();
            bytes.resize(global.size, 0);
            let address = self.upload_bytes(&bytes);
            self.globals.push(address);
        }
    }

    pub fn download(&mut self, address: u64, count: usize) -> Vec<u32> {
        let (words, _) = self.at(address, 4 * count).unwrap().as_chunks();
        words.iter().copied().map(u32::from_le_bytes).collect()
    }

    /// Runs a kernel. A parameter of more than 8 bytes takes several of `arguments`.
    pub fn run(&mut self, module: &Module, name: &str, arguments: &[u64]) -> Result<(), Fault> {
        let kernel = module
            .kernels()
            .iter()
            .find(|kernel| kernel.name() == name)
            .unwrap();
        let mut params = vec![0; kernel.param_bytes()];
        let mut arguments = arguments.iter();
        for param in kernel.params() {
            for piece in params[param.offset..][..param.size].chunks_mut(8) {
                piece.copy_from_slice(&arguments.next().unwrap().to_le_bytes()[..piece.len()]);
            }
        }
        assert_eq!(arguments.len(), 0, "too many arguments for {name}");
        let Self {
            grid,
            block,
            cluster,
            shared,
            ..
        } = *self;
        let globals = &self.globals.clone();
        kernel.run(
            &Launch {
                grid,
                block,
                cluster,
                dynamic_shared_bytes: shared,
                params: &params,
                globals,
            },
            self,
        )
    }

    /// Runs a kernel whose first parameter is a new buffer of `count` words, and returns those.
    pub fn output(
        &mut self,
        module: &Module,
        name: &str,
        count: usize,
        rest: &[u64],
    ) -> Result<Vec<u32>, Fault> {
        let out = self.upload(&vec![0; count]);
        self.run(module, name, &[&[out], rest].concat())?;
        Ok(self.download(out, count))
    }

    /// Runs a body for [`wrap`].
    pub fn eval(&mut self, body: &str, count: usize) -> Result<Vec<u32>, Fault> {
        self.output(&parse(&wrap(body)), "test", count, &[])
    }

    fn at(&mut self, address: u64, size: usize) -> Result<&mut [u8], Fault> {
        let tail = self.memory.get_mut(address.wrapping_sub(BASE) as usize..);
        tail.and_then(|tail| tail.get_mut(..size))
            .ok_or(Fault::IllegalAddress(address))
    }

    fn texels(&mut self, level: u32, [x, y, z]: [usize; 3], size: usize) -> &mut [u8] {
        let [width, height, _] = self
            .image
            .unwrap()
            .extent
            .map(|extent| (extent >> level).max(1));
        assert!(
            x + size <= 4 * width && y < height,
            "an access outside the level"
        );
        &mut self.levels[level as usize][(z * height + y) * 4 * width + x..][..size]
    }
}

impl Default for Gpu {
    fn default() -> Self {
        Self::new([1; 3], [1; 3])
    }
}

impl Memory for Gpu {
    fn load(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        self.at(address, bytes.len())
            .map(|stored| bytes.copy_from_slice(stored))
    }

    fn store(&mut self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.at(address, bytes.len())
            .map(|stored| stored.copy_from_slice(bytes))
    }

    fn image(&mut self, handle: u64) -> Result<Image, Fault> {
        self.image
            .filter(|_| handle == HANDLE)
            .ok_or(Fault::IllegalAddress(handle))
    }

    fn load_image(
        &mut self,
        _: u64,
        level: u32,
        at: [usize; 3],
        bytes: &mut [u8],
    ) -> Result<(), Fault> {
        bytes.copy_from_slice(self.texels(level, at, bytes.len()));
        Ok(())
    }

    fn store_image(&mut self, _: u64, at: [usize; 3], bytes: &[u8]) -> Result<(), Fault> {
        self.texels(0, at, bytes.len()).copy_from_slice(bytes);
        Ok(())
    }
}
