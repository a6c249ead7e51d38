/* Streams. Work runs only when a host thread waits for it, or for something that needs it, so a
 * missing dependency gives a wrong answer every time. */
#pragma once

#include "machine.h"

#include <deque>
#include <functional>
#include <thread>
#include <vector>

namespace sim {

/* What became of an attempt to run some work. Unless it is done, it is tried again later. */
enum class Progress {
    DONE,
    BLOCKED,  /* on a collective that other ranks have yet to reach */
    SPINNING, /* on memory that any other stream may write */
};

/* What some work may wait for, once it has started. */
enum class Needs {
    NOTHING,
    RANKS,   /* a collective */
    KERNELS, /* a kernel that has been seen to spin */
};

struct Work {
    const char *name;
    std::function<Progress()> run;
    Needs needs;
};

struct Stream;
using StreamRef = std::shared_ptr<Stream>;

struct Capture {
    Stream *origin;
    std::thread::id thread;
    cudaStreamCaptureMode mode;
    std::vector<StreamRef> streams;
    std::vector<Work> work;
    bool invalidated = false;
};

/* How much of each capturing stream's work lies behind some point. */
using Frontier = std::map<const Stream *, size_t>;

struct Stream {
    int device = 0;
    bool is_default = false;
    bool follows_default = false; /* made without cudaStreamNonBlocking */
    bool running = false;
    std::deque<Work> queue;
    uint64_t completed = 0;
    size_t queued_collectives = 0;
    uint64_t end_of_needs = 0; /* the position after the last work that needs others */
    std::shared_ptr<Capture> capture;
    Frontier frontier;
};

/* A point in a stream: it is passed when so much work has completed. */
struct Mark {
    StreamRef stream;
    uint64_t position = 0;
};

StreamRef get_stream(cudaStream_t handle);
Mark end_of(const StreamRef &stream);

/* Adds to the stream's queue, or to its capture. */
void enqueue(const StreamRef &stream, const char *name, std::function<Progress()> run,
             Needs needs = Needs::NOTHING);
void enqueue_wait(const StreamRef &stream, const Mark &mark);

/* These run work, and let other threads have the lock while they wait. They end the program if
 * nothing moves for the machine's patience. */
void finish(const Mark &mark);
void finish_stream(const StreamRef &stream);
void finish_device(int device);
void wait_until(const std::function<bool()> &ready, const char *what);

/* For a call that may wait for the current device while the driver keeps other threads out, as
 * loading a kernel or allocating does. It ends the program if the device's work cannot end without
 * a further launch. */
void synchronise_implicitly(const char *cause);

/* From now on, that launch may also come from another process, which the driver does not keep out.
 */
void expect_other_processes();

/* The same as finish, but soon gives up. */
bool poll(const Mark &mark);

/* Tells the watch for deadlocks that something has moved. */
void note_movement();

/* Refuses what would break a capture, and invalidates it. The first is for calls that name no
 * stream. */
void require_no_capture();
void require_in_capture(Capture &capture, bool condition, cudaError_t status, const char *reason);
/* As a library's own cudaDeviceSynchronize does, whatever their modes and threads. */
void invalidate_captures(int device);

} // namespace sim
