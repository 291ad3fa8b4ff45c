//! Redraws a stream's progress lines in place on a terminal.

pub(crate) const PROGRESS_PREFIX: &str = "progress: ";
const CLEAR_LINE: &[u8] = b"\r\x1b[K";
/// A longer line is not progress, whatever it starts with.
const MAX_HELD_BYTES: usize = 4096;

/// Keeps the newest progress line at the bottom of the screen, and lets other text scroll.
#[derive(Default)]
pub(crate) struct ProgressLine {
    /// The start of a line that is, or may yet become, a progress line.
    held: Vec<u8>,
    is_inside_other_line: bool,
    is_shown: bool,
}

impl ProgressLine {
    /// Gives what to write for the stream's next bytes, which may end anywhere in a line.
    pub fn render(&mut self, chunk: &[u8], width: usize) -> Vec<u8> {
        let mut screen = Vec::new();
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            let ends_line = piece.ends_with(b"\n");
            self.held.extend(piece);
            let is_progress = !self.is_inside_other_line
                && self.held.len() <= MAX_HELD_BYTES
                && self
                    .held
                    .iter()
                    .zip(PROGRESS_PREFIX.as_bytes())
                    .all(|(one, other)| one == other);
            if is_progress && !ends_line {
                continue;
            }
            if self.is_shown {
                screen.extend(CLEAR_LINE);
            }
            if is_progress {
                // The last column stays empty, since filling it makes some terminals wrap.
                screen.extend(
                    drawn(String::from_utf8_lossy(&self.held).trim_end(), width.saturating_sub(1))
                        .as_bytes(),
                );
            } else {
                screen.extend(&self.held);
            }
            self.held.clear();
            self.is_shown = is_progress;
            self.is_inside_other_line = !ends_line;
        }
        screen
    }

    /// Gives what leaves the last progress line on the screen, and anything held back.
    pub fn finish(&mut self) -> Vec<u8> {
        let ProgressLine { held, is_shown, .. } = std::mem::take(self);
        if is_shown { [b"\n".as_slice(), &held].concat() } else { held }
    }
}

/// With a bar in place of the prefix if a percentage follows it, and only whole figures.
fn drawn(line: &str, width: usize) -> String {
    let figures = line.strip_prefix(PROGRESS_PREFIX).unwrap_or(line);
    let line =
        match figures.split_once('%').and_then(|(percent, _)| percent.trim().parse::<u8>().ok()) {
            Some(percent) => {
                let cells = (width / 6).min(40);
                let done = cells * usize::from(percent.min(100)) / 100;
                format!("{}{} {figures}", "█".repeat(done), "░".repeat(cells - done))
            }
            None => line.to_owned(),
        };
    let cut: String = line.chars().take(width).collect();
    let is_whole = cut.len() == line.len() || line[cut.len()..].starts_with(',');
    cut.rsplit_once(", ").filter(|_| !is_whole).map_or(cut.clone(), |(whole, _)| whole.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_gets_a_bar_and_no_figure_is_cut() {
        assert_eq!(drawn("progress:  50%, loss 0.4321, AUC 0.7565", 30), "██░░░  50%, loss 0.4321");
    }

    #[test]
    fn only_progress_is_redrawn_however_the_stream_is_cut() {
        let stream =
            "a\nprogress: 1\nprogress: 2 is too long\nno progress: b\npro\nprogress: 3\npr";
        let screen = "a\nprogress: 1~progress: 2 is~no progress: b\npro\nprogress: 3\npr";
        for chunk_bytes in 1..=stream.len() {
            let mut line = ProgressLine::default();
            let chunks = stream.as_bytes().chunks(chunk_bytes);
            let mut written: Vec<u8> = chunks.flat_map(|chunk| line.render(chunk, 15)).collect();
            written.extend(line.finish());
            assert_eq!(String::from_utf8(written).unwrap().replace("\r\x1b[K", "~"), screen);
        }
    }
}
