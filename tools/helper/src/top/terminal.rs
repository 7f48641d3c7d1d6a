//! The terminal while the view is on it, and its return to what it was.

use std::io::{self, Write};
use std::time::Duration;

use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::terminal::{
    self, Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen,
    LeaveAlternateScreen,
};
use crossterm::{execute, queue};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, kill_current_process_group};

const CONTROL_C: u8 = 0x03;
const CONTROL_D: u8 = 0x04;
const CONTROL_Z: u8 = 0x1a;
const CONTROL_BACKSLASH: u8 = 0x1c;

/// The terminal of stdin and stdout, in raw mode and on its second screen until this is dropped.
pub struct Terminal(());

/// What the user asked for.
pub enum Wish {
    Nothing,
    Redraw,
    Quit,
}

impl Terminal {
    pub fn enter() -> io::Result<Terminal> {
        // A panic's message would vanish with the second screen.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            report(panic);
        }));
        let terminal = Terminal(());
        take_over().map(|()| terminal)
    }

    /// Its columns and rows. A serial line or a bare pty has none to tell.
    pub fn size(&self) -> (usize, usize) {
        let size = terminal::window_size().ok().filter(|size| size.columns > 0 && size.rows > 0);
        size.map_or((80, 24), |size| (size.columns.into(), size.rows.into()))
    }

    /// Shows as much of `text` as fits.
    pub fn draw(&self, text: &str) -> io::Result<()> {
        let mut frame = Vec::new();
        // Line by line, since clearing the whole screen flickers.
        for (row, line) in (0..self.size().1 as u16).zip(text.lines().chain(std::iter::repeat("")))
        {
            queue!(frame, MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            frame.extend(line.as_bytes());
        }
        let mut out = io::stdout().lock();
        out.write_all(&frame).and_then(|()| out.flush())
    }

    /// Waits for a key or a signal. crossterm's reader of keys would spin on a terminal that hung
    /// up.
    pub fn wait(&self, time: Duration) -> io::Result<Wish> {
        let (input, mut key) = (io::stdin(), [0u8]);
        let time = Timespec::try_from(time).map_err(io::Error::other)?;
        if poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&time)) != Ok(1) {
            return Ok(Wish::Nothing);
        }
        // Past std's buffer, whose keys `poll` would not see.
        let read = rustix::io::read(&input, &mut key);
        Ok(match key[0] {
            _ if read != Ok(1) => Wish::Quit,
            b'q' | b'Q' | CONTROL_C | CONTROL_D | CONTROL_BACKSLASH => Wish::Quit,
            CONTROL_Z => {
                give_back();
                kill_current_process_group(Signal::TSTP)?;
                take_over().map(|()| Wish::Redraw)?
            }
            _ => Wish::Redraw,
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        give_back();
    }
}

fn take_over() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen, Hide, DisableLineWrap)
}

fn give_back() {
    let _ = execute!(io::stdout(), EnableLineWrap, Show, LeaveAlternateScreen);
    let _ = terminal::disable_raw_mode();
}
