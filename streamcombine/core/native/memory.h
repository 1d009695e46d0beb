/* The memory of columns and tables. Any thread may call these, with or without the GIL.

   A page fault costs more than folding a page of records, above all in a virtual machine. So on Linux a large
   block is mapped on its own, in huge pages, which also spares a table that is read at random its TLB misses. */
#include <Python.h>
#include <stdint.h>
#include <string.h>

#define SC_HEADER 16 /* before each block: the size of its mapping, or 0 if it is on the heap */
#define SC_ANY_PAGE ((size_t)64 << 10) /* a multiple of the size of a page on every machine */
#define SC_HUGE_PAGE ((size_t)2 << 20)

#if defined(__linux__)
#include <sys/mman.h>
#endif

/* glibc puts off joining small blocks that are freed. After many, that would stall a thread that has the GIL. */
#if defined(__GLIBC__)
#include <malloc.h>
#define sc_join_freed() ((void)malloc_trim(0))
#else
#define sc_join_freed() ((void)0)
#endif

/* Sanitizers can only watch the heap. */
#if defined(MADV_HUGEPAGE) && defined(MREMAP_FIXED) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define SC_MAPS 1

static char *sc_map(size_t size) {
    char *wide = mmap(NULL, size + SC_HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (wide == MAP_FAILED) return NULL;
    size_t before = -(uintptr_t)wide % SC_HUGE_PAGE;
    if (before) munmap(wide, before);
    munmap(wide + before + size, SC_HUGE_PAGE - before);
    (void)madvise(wide + before, size, MADV_HUGEPAGE);
    return wide + before;
}

/* Moves the pages, and copies nothing. A failure may have unmapped `target`, so that is left alone. */
static char *sc_move_map(char *source, size_t old_size, char *target, size_t size) {
    return mremap(source, old_size, size, MREMAP_MAYMOVE | MREMAP_FIXED, target) == MAP_FAILED ? NULL : target;
}

/* While a run makes large blocks one after another, the last few mappings are kept for the next. Each begins
   with its size. There is no lock, which a forked child might find taken. */
#define SC_SPARES 12
static char *sc_spares[SC_SPARES];
static unsigned sc_spare_users, sc_next_spare;

static void sc_replace_spare(unsigned at, char *start) {
    char *old = __atomic_exchange_n(sc_spares + at % SC_SPARES, start, __ATOMIC_ACQ_REL);
    if (old != NULL) munmap(old, *(size_t *)old);
}

static void sc_unmap(char *start, size_t size) {
    if (size > 32 * SC_HUGE_PAGE || !__atomic_load_n(&sc_spare_users, __ATOMIC_RELAXED)) {
        munmap(start, size);
        return;
    }
    for (unsigned at = 0; at < SC_SPARES; at++) {
        char *none = NULL;
        if (__atomic_compare_exchange_n(sc_spares + at, &none, start, 0, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) return;
    }
    sc_replace_spare(__atomic_fetch_add(&sc_next_spare, 1, __ATOMIC_RELAXED), start);
}

/* A mapping of this size or up to a third more, or NULL. */
static char *sc_take_spare(size_t size) {
    for (unsigned at = 0; at < SC_SPARES; at++) {
        char *start = __atomic_exchange_n(sc_spares + at, NULL, __ATOMIC_ACQ_REL);
        if (start != NULL && *(size_t *)start >= size && *(size_t *)start <= size + size / 3) return start;
        if (start != NULL) sc_replace_spare(at, start);
    }
    return NULL;
}

static void sc_count_spare_users(int change) {
    if (__atomic_add_fetch(&sc_spare_users, change, __ATOMIC_RELAXED) == 0)
        for (unsigned at = 0; at < SC_SPARES; at++) sc_replace_spare(at, NULL);
}
#else
#define SC_MAPS 0
#define sc_map(size) ((char *)NULL)
#define sc_move_map(source, old_size, target, size) ((char *)NULL)
#define sc_unmap(start, size) ((void)0)
#define sc_take_spare(size) ((char *)NULL)
#define sc_count_spare_users(change) ((void)(change))
#endif

static inline size_t sc_mapped_size(const void *block) {
    return block == NULL ? 0 : *(const size_t *)((const char *)block - SC_HEADER);
}

static inline void *sc_block_at(char *start, size_t mapped_size) {
    if (start == NULL) return NULL;
    *(size_t *)start = mapped_size;
    return start + SC_HEADER;
}

static void sc_free(void *block) {
    if (sc_mapped_size(block)) sc_unmap((char *)block - SC_HEADER, sc_mapped_size(block));
    else if (block != NULL) PyMem_RawFree((char *)block - SC_HEADER);
}

/* The last part that is less than half of a huge page gets small pages. */
static inline size_t sc_size_to_map(size_t size) {
    size_t whole = size + SC_HEADER, rest = whole % SC_HUGE_PAGE;
    if (!SC_MAPS || size < SC_HUGE_PAGE) return 0;
    return rest >= SC_HUGE_PAGE / 2 ? whole - rest + SC_HUGE_PAGE : (whole + SC_ANY_PAGE - 1) & -SC_ANY_PAGE;
}

/* For a block that is about to be filled. Making its pages in one call costs half as much as their faults. */
static inline void *sc_populated(void *block, size_t size) {
#if defined(MADV_POPULATE_WRITE)
    if (block != NULL && size >= SC_HUGE_PAGE / 16 && size < SC_HUGE_PAGE)
        (void)madvise((void *)((uintptr_t)block & ~(uintptr_t)4095), size, MADV_POPULATE_WRITE);
#endif
    return block;
}

static void *sc_zeroed(size_t size) {
    size_t mapped = sc_size_to_map(size);
    if (size > PY_SSIZE_T_MAX / 2) return NULL;
    if (mapped) return sc_block_at(sc_map(mapped), mapped);
    void *block = sc_populated(sc_block_at(PyMem_RawMalloc(size + SC_HEADER), 0), size);
    return block == NULL ? NULL : memset(block, 0, size);
}

/* Grows a block, or makes one for NULL. If that fails, it gives NULL and the block stays. */
static void *sc_grown(void *block, size_t old_size, size_t size) {
    size_t mapped = sc_size_to_map(size), was_mapped = sc_mapped_size(block);
    char *start = block == NULL ? NULL : (char *)block - SC_HEADER;
    if (size > PY_SSIZE_T_MAX / 2) return NULL;
    if (!mapped) return sc_populated(sc_block_at(PyMem_RawRealloc(start, size + SC_HEADER), 0), block ? 0 : size);
    if (was_mapped >= mapped) return block;
    char *target = was_mapped ? NULL : sc_take_spare(mapped);
    if (target != NULL) mapped = *(size_t *)target;
    else if ((target = sc_map(mapped)) == NULL) return NULL;
    if (was_mapped) return sc_block_at(sc_move_map(start, was_mapped, target, mapped), mapped);
    if (block != NULL) {
        memcpy(target + SC_HEADER, block, old_size);
        sc_free(block);
    }
    return sc_block_at(target, mapped);
}
