//! NVRTC, which compiles CUDA C++ without a toolkit or a card.

use std::ffi::{CString, c_char};

use super::loader::Wanted;
use super::{Handle, call, functions, status_name};
use crate::Capability;
use crate::error::{Error, Result};
use crate::schedule::narrow;

const WANTED: Wanted = Wanted {
    name: "NVRTC",
    file: "libnvrtc.so.{cuda}",
    companion: Some("libnvrtc-builtins.so.{cuda}"),
    remedy: "install CUDA: below driver 580 `pip install nvidia-cuda-nvrtc-cu12`, and else `pip install nvidia-cuda-nvrtc`",
};

type Strings = *const *const c_char;

functions! {
    WANTED;
    fn nvrtcGetErrorString(i32) -> *const c_char;
    fn nvrtcVersion(*mut i32, *mut i32) -> i32;
    fn nvrtcCreateProgram(*mut Handle, *const c_char, *const c_char, u32, Strings, Strings) -> i32;
    fn nvrtcDestroyProgram(*mut Handle) -> i32;
    fn nvrtcCompileProgram(Handle, i32, Strings) -> i32;
    fn nvrtcGetProgramLogSize(Handle, *mut usize) -> i32;
    fn nvrtcGetProgramLog(Handle, *mut u8) -> i32;
    fn nvrtcGetCUBINSize(Handle, *mut usize) -> i32;
    fn nvrtcGetCUBIN(Handle, *mut u8) -> i32;
    fn nvrtcGetPTXSize(Handle, *mut usize) -> i32;
    fn nvrtcGetPTX(Handle, *mut u8) -> i32;
}

#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub name: &'static str,
    pub text: &'a str,
}

/// A compiled source file.
pub struct Output {
    /// Machine code, as an ELF file.
    pub binary: Vec<u8>,
    /// The same as PTX.
    pub assembly: String,
    /// The compiler's warnings.
    pub log: String,
}

struct Program(&'static Api, Handle);

impl Api {
    fn describe(&self, status: i32) -> String {
        // SAFETY: it takes any status, and returns a static string.
        unsafe { status_name((self.nvrtcGetErrorString)(status), status) }
    }

    pub(crate) fn version(&self) -> [i32; 2] {
        let [mut major, mut minor] = [0; 2];
        // SAFETY: it writes two integers.
        unsafe { (self.nvrtcVersion)(&mut major, &mut minor) };
        [major, minor]
    }

    pub(crate) fn compile<const N: usize>(
        &'static self,
        source: Source,
        headers: &[Source; N],
        capability: Capability,
    ) -> Result<Output> {
        let string = |text: &str| CString::new(text).expect("no source holds a NUL");
        let (name, text) = (string(source.name), string(source.text));
        let (names, texts) = (
            headers.map(|it| string(it.name)),
            headers.map(|it| string(it.text)),
        );
        let architecture = string(&format!("--gpu-architecture={}", capability.architecture()));
        let options = [
            &*architecture,
            c"--std=c++17",
            c"--device-as-default-execution-space",
        ];

        let mut handle = Handle::default();
        let [names, texts] = [&names, &texts].map(|list| list.each_ref().map(|it| it.as_ptr()));
        let (text, name, texts, names) =
            (text.as_ptr(), name.as_ptr(), texts.as_ptr(), names.as_ptr());
        // SAFETY: every string outlives the call, and there are `N` headers.
        unsafe {
            call!(
                self,
                nvrtcCreateProgram(&mut handle, text, name, narrow(N), texts, names)
            )
        }?;
        let program = Program(self, handle);

        let options = options.map(std::ffi::CStr::as_ptr);
        // SAFETY: the program is alive, and there are three options.
        let compiled = unsafe { call!(self, nvrtcCompileProgram(handle, 3, options.as_ptr())) };
        let log = program.text(self.nvrtcGetProgramLogSize, self.nvrtcGetProgramLog);
        if let Err(error) = compiled {
            return Err(Error::Refused(format!(
                "{error} for {}: {log}",
                source.name
            )));
        }

        Ok(Output {
            binary: program.bytes(self.nvrtcGetCUBINSize, self.nvrtcGetCUBIN),
            assembly: program.text(self.nvrtcGetPTXSize, self.nvrtcGetPTX),
            log,
        })
    }
}

type GetSize = unsafe extern "C" fn(Handle, *mut usize) -> i32;
type GetBytes = unsafe extern "C" fn(Handle, *mut u8) -> i32;

impl Program {
    /// One of the compiler's products, which is empty if it made none.
    fn bytes(&self, get_size: GetSize, get_bytes: GetBytes) -> Vec<u8> {
        let mut size = 0;
        // SAFETY: the program is alive.
        unsafe { get_size(self.1, &mut size) };
        let mut bytes = vec![0; size];
        if size > 0 {
            // SAFETY: the buffer has the size that the compiler asked for.
            unsafe { get_bytes(self.1, bytes.as_mut_ptr()) };
        }
        bytes
    }

    fn text(&self, get_size: GetSize, get_bytes: GetBytes) -> String {
        let bytes = self.bytes(get_size, get_bytes);
        String::from_utf8_lossy(&bytes)
            .trim_end_matches('\0')
            .to_owned()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: nothing else has the handle.
        unsafe { (self.0.nvrtcDestroyProgram)(&mut self.1) };
    }
}
