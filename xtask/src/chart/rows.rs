//! What each benchmark is called in the manual, and where it stands.

/// Whom we are compared with: its key in the JSON, and its label.
pub type Contender = (&'static str, &'static str);

pub const DRIVER: Contender = ("driver", "Driver");
pub const CUDARC: Contender = ("cudarc", "cudarc");
pub const TORCH: Contender = ("torch", "PyTorch");
const FLAT: Contender = ("flat", "Flat copy");

/// A table of `docs/performance.md`.
pub struct Table {
    /// The name in its marker.
    pub name: &'static str,
    /// Its columns of ratios.
    pub against: &'static [Contender],
    /// Each row's case, and the work in a user's words.
    pub rows: &'static [(&'static str, &'static str)],
}

/// The README's rows, which have cases in which we are slower too.
#[rustfmt::skip]
pub const HEADLINES: &[(&str, Contender, &str)] = &[
    ("graph_decoder",  DRIVER, "A decoder's step, written in order and replayed as a graph"),
    ("graph_chains",   DRIVER, "A graph of 16 independent chains of small kernels"),
    ("graph_loop",     DRIVER, "A solver's loop that stops on the GPU, and not on the host"),
    ("pack_x",         DRIVER, "Packing a face of a 512³ field"),
    ("transpose",      TORCH,  "Transposing that field"),
    ("batch",          DRIVER, "4,096 scattered copies of 4 KiB"),
    ("upload",         DRIVER, "Uploading 1 GiB of ordinary memory"),
    ("launch",         CUDARC, "A launch"),
    ("launch",         DRIVER, "A launch"),
    ("launch_tensors", DRIVER, "A launch with tensors, and a new one for its result"),
    ("fields",         DRIVER, "A step of 108 small operations on seven streams"),
    ("fields_graph",   DRIVER, "That step as our graph"),
    ("torch_op",       DRIVER, "A launch on three tensors from PyTorch"),
    ("graph_update",   DRIVER, "Updating a graph, against one whose temporaries are planned by hand"),
];

/// Every table.
#[rustfmt::skip]
pub const TABLES: &[Table] = &[
    Table { name: "launches", against: &[DRIVER, CUDARC], rows: &[
        ("launch",             "A launch with three buffers"),
        ("launch_by_name",     "A launch that looks its kernel up by name"),
        ("launch_chain",       "A launch that reads the last one's output"),
        ("launch_typed",       "That launch through a generated method"),
        ("launch_arena",       "That launch with regions of two buffers"),
        ("launch_temporaries", "A launch that allocates its result"),
        ("launch_tensors",     "The same with tensors of run-time rank"),
        ("launch_threads",     "A launch among 16 threads that share weights"),
        ("launch_idle",        "A launch after 1,000 streams have finished"),
        ("launch_traced",      "A launch that is traced"),
        ("torch_op",           "A launch on three imported tensors"),
        ("gemm",               "A small product by cuBLAS, through the bridge"),
        ("small_copy",         "A copy of 4 KiB on the device"),
        ("replay",             "A replay of a graph over 1,000 buffers"),
    ] },
    Table { name: "indexing", against: &[("unchecked", "Unchecked")], rows: &[
        ("checked_indexing",         "`y += a * x`"),
        ("checked_indexing_matvec",  "A matrix times a vector"),
        ("checked_indexing_stencil", "A stencil of 7 points"),
    ] },
    Table { name: "graphs", against: &[DRIVER, ("driver_nodes", "Driver, allocating")], rows: &[
        ("graph_decoder_small", "A step of a small decoder"),
        ("graph_decoder",       "A step of a larger decoder"),
        ("graph_pieces",        "104 independent pieces of a halo"),
        ("graph_chains",        "16 independent chains of small kernels"),
        ("graph_forward",       "One chain of 500 kernels with temporaries"),
        ("graph_worst",         "The worst of 61 programs"),
        ("graph_loop",          "200 rounds of a loop on the GPU"),
        ("graph_update",        "Capturing 500 kernels again, and updating"),
    ] },
    Table { name: "streams", against: &[DRIVER], rows: &[
        ("halo",         "A step of the halo example"),
        ("pipeline",     "Uploads, kernels and downloads that overlap"),
        ("fields",       "A step of 108 small operations on seven streams"),
        ("fields_graph", "That step as our graph"),
        ("serve_small",  "Decoding while pages of 32 KiB are swapped"),
        ("serve_large",  "Decoding while pages of 2 MiB are swapped"),
        ("await",        "A launch among 1,024 tasks that await theirs"),
    ] },
    Table { name: "copies", against: &[DRIVER, TORCH, FLAT], rows: &[
        ("pack_x",        "Packing a face of a 512³ field"),
        ("unpack_x",      "Unpacking it"),
        ("pack_x_pinned", "Packing it into pinned memory"),
        ("interior",      "Packing the field's interior"),
        ("transpose",     "Transposing the field"),
        ("high_rank",     "Reversing 20 axes"),
        ("batch",         "A batch of 4,096 scattered copies of 4 KiB"),
        ("batch_strided", "A batch that shuffles 5,000 columns"),
        ("sweep_worst",   "The worst of about 400 plain copies"),
    ] },
    Table { name: "permutations", against: &[TORCH, ("compiled", "`torch.compile`")], rows: &[
        ("layouts_torch",    "Our worst permutation against PyTorch"),
        ("layouts_compiled", "Our worst of the ten against its compiler"),
    ] },
    Table { name: "transfers", against: &[DRIVER, CUDARC, TORCH], rows: &[
        ("upload",              "Uploading 1 GiB"),
        ("download",            "Downloading 1 GiB"),
        ("upload_tensors",      "Uploading 2 GiB of a file's tensors as a batch"),
        ("upload_tensors_each", "Uploading them one by one"),
        ("download_vec",        "Downloading 1 MiB into a new `Vec`"),
        ("download_vec_8",      "Downloading 8 MiB into a new `Vec`"),
    ] },
    Table { name: "views", against: &[("packed", "Packing by hand"), FLAT], rows: &[
        ("host_views",       "The worst host view"),
        ("host_views_dense", "The worst large one without gaps"),
        ("host_views_busy",  "A small one beside another thread's large copy"),
    ] },
    Table { name: "memory", against: &[DRIVER, CUDARC, ("copying", "Copying")], rows: &[
        ("alloc_cycle", "Allocating and dropping 64 MiB"),
        ("grow",        "Growing a buffer of 2 GiB by a quarter"),
    ] },
    Table { name: "start", against: &[DRIVER], rows: &[
        ("first_use",            "The first copy that needs a built-in kernel"),
        ("first_function",       "Reading a module's PTX, against compiling it"),
        ("first_function_small", "The same for small kernels"),
    ] },
];
