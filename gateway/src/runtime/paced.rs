//! A connection that moves a large message a share at a time, so that small calls get their turn in between.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::JoinHandle;

/// Copying this much takes about a tenth of a millisecond.
const SHARE: usize = 256 << 10;

pub struct Paced<S> {
    io: S,
    reading: Pace,
    writing: Pace,
}

#[derive(Default)]
struct Pace {
    /// Bytes since the last pause.
    moved: usize,
    pause: Option<JoinHandle<()>>,
}

impl<S> Paced<S> {
    pub fn new(io: S) -> Self {
        Self { io, reading: Pace::default(), writing: Pace::default() }
    }
}

impl Pace {
    /// Runs `step`, which says how many bytes it moved, unless a share is used up.
    fn poll(
        &mut self,
        context: &mut Context<'_>,
        step: impl FnOnce(&mut Context<'_>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if self.moved >= SHARE {
            ready!(self.poll_pause(context));
        }
        let stepped = step(context);
        self.moved = if let Poll::Ready(Ok(count)) = stepped { self.moved + count } else { 0 };
        stepped
    }

    /// The pause ends once the runtime has looked at its sockets. It is a task so that no other wake can cut it short.
    #[cold]
    fn poll_pause(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let pause = self.pause.get_or_insert_with(|| {
            // A child or another thread of ours may be waiting for this core.
            std::thread::yield_now();
            tokio::spawn(tokio::task::yield_now())
        });
        Pin::new(pause).poll(context).map(|_| *self = Self::default())
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Paced<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (Self { io, reading, .. }, before) = (self.get_mut(), buffer.filled().len());
        let read = |context: &mut Context<'_>| {
            Pin::new(io).poll_read(context, buffer).map_ok(|()| buffer.filled().len() - before)
        };
        reading.poll(context, read).map_ok(drop)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Paced<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Self { io, writing, .. } = self.get_mut();
        writing.poll(context, |context| Pin::new(io).poll_write(context, &bytes[..bytes.len().min(SHARE)]))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { io, writing, .. } = self.get_mut();
        let is_large = slices.iter().map(|slice| slice.len()).sum::<usize>() > SHARE;
        let share = is_large.then(|| first_share(slices));
        writing.poll(context, |context| Pin::new(io).poll_write_vectored(context, share.as_deref().unwrap_or(slices)))
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}

fn first_share<'a>(slices: &'a [IoSlice<'_>]) -> Vec<IoSlice<'a>> {
    let mut room = SHARE;
    let fit = |slice: &'a IoSlice<'_>| {
        let part = &slice[..slice.len().min(room)];
        room -= part.len();
        IoSlice::new(part)
    };
    slices.iter().map(fit).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};

    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn a_large_write_arrives_whole_and_lets_other_tasks_run_though_its_peer_never_blocks() {
        let has_run = Arc::new(AtomicBool::new(false));
        let other = has_run.clone();
        tokio::spawn(async move { other.store(true, Ordering::Relaxed) });
        let (head, body) = (b"head".as_slice(), vec![7; 2 * SHARE]);
        let mut paced = Paced::new(Vec::new());
        paced.write_all_buf(&mut bytes::Buf::chain(head, &body[..])).await.unwrap();
        assert!(paced.io == [head, &body].concat() && has_run.load(Ordering::Relaxed));
    }
}
