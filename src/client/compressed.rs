//! Compression for the larger keys of the status ConfigMap. The stream is zlib, whose checksum reveals damage.

use anyhow::{Result, anyhow};
use miniz_oxide::deflate::{CompressionLevel, compress_to_vec_zlib};
use miniz_oxide::inflate::{TINFLStatus, decompress_to_vec_zlib_with_limit};

/// This takes about 300 KiB while it runs, so call it only when the data has changed.
pub fn compress(data: &[u8]) -> Vec<u8> {
    let mut compressed = compress_to_vec_zlib(data, CompressionLevel::DefaultLevel.into());
    compressed.shrink_to_fit();
    compressed
}

/// Fails if the data is damaged, or would take more than `max_bytes` once decompressed.
pub fn decompress(data: &[u8], max_bytes: usize) -> Result<Vec<u8>> {
    decompress_to_vec_zlib_with_limit(data, max_bytes).map_err(|error| match error.status {
        TINFLStatus::HasMoreOutput => anyhow!("it holds more than {} KiB", max_bytes / 1024),
        _ => anyhow!("it is damaged"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_comes_back_whole_or_not_at_all() {
        let data = "node ".repeat(2048).into_bytes();
        let mut compressed = compress(&data);
        assert!(compressed.len() < 100);
        assert_eq!(decompress(&compressed, data.len()).unwrap(), data);
        assert_eq!(decompress(&compressed, 4096).unwrap_err().to_string(), "it holds more than 4 KiB");
        assert!(decompress(&compressed[..compressed.len() - 1], data.len()).is_err());
        *compressed.last_mut().unwrap() ^= 1;
        assert_eq!(decompress(&compressed, data.len()).unwrap_err().to_string(), "it is damaged");
    }
}
