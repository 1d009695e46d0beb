# Which row holds each session of each key. A key's live sessions form a treap ordered by time, so
# that input in any order costs O(log n) a record; a heap orders all of them by end.

cdef enum:
    NO_ROW = -1

cdef struct SessionNode:
    int64_t start, end
    int32_t owner
    int32_t earlier, later  # children in the owner's treap; with a quota, `earlier` is its previous group
    # During one call of `assign`, a session's values are in a chain of rows. New ones go to the `tail`.
    int32_t head, tail, next
    bint live

cdef struct Due:
    int64_t end  # may be stale: a session's end moves without the heap being told
    int64_t order
    int64_t row


cdef inline bint is_sooner(const Due* a, const Due* b) noexcept nogil:
    return a.end < b.end or a.end == b.end and a.order < b.order


@cython.final
cdef class SessionIndex:
    cdef int64_t gap, quota, scheduled
    cdef Buffer session_buffer, heap
    cdef Ints roots  # by owner; with a quota, the owner's newest group
    cdef readonly Py_ssize_t size, live

    def __cinit__(self, int64_t gap, int64_t quota):
        self.gap, self.quota = gap, quota
        self.roots = new_ints(0)

    def __dealloc__(self):
        sc_free(self.session_buffer.data)
        sc_free(self.heap.data)

    def nbytes(self):
        return self.session_buffer.size + self.heap.size + 8 * self.roots.length

    cdef inline SessionNode* at(self, int64_t row) noexcept nogil:
        return <SessionNode*>self.session_buffer.data + row

    cdef int push(self, Due due) except -1 nogil:
        extend(&self.heap, &due, sizeof(Due))
        cdef Due* heap = <Due*>self.heap.data
        cdef size_t place = self.heap.size // sizeof(Due) - 1
        while place and is_sooner(&due, heap + (place - 1) // 2):
            heap[place] = heap[(place - 1) // 2]
            place = (place - 1) // 2
        heap[place] = due
        return 0

    cdef Due pop(self) noexcept nogil:
        self.heap.size -= sizeof(Due)
        cdef Due* heap = <Due*>self.heap.data
        cdef size_t count = self.heap.size // sizeof(Due), place = 0, child = 1
        cdef Due soonest = heap[0], moved = heap[count]
        while child < count:
            child += child + 1 < count and is_sooner(heap + child + 1, heap + child)
            if not is_sooner(heap + child, &moved):
                break
            heap[place] = heap[child]
            place, child = child, 2 * child + 1
        heap[place] = moved
        return soonest

    cdef int schedule(self, int64_t row) except -1 nogil:
        self.scheduled += 1
        return self.push(Due(self.at(row).end, self.scheduled, row))

    cdef int32_t new_row(self, int64_t owner, int64_t start, int64_t end, bint live) except -1 nogil:
        cdef SessionNode session = SessionNode(
            start, end, owner, NO_ROW, NO_ROW, self.size, self.size, NO_ROW, live
        )
        if self.size == 0x7FFFFFFF:
            with gil:
                raise MemoryError("no room for more sessions in one table; pass memory_limit= to spill")
        extend(&self.session_buffer, &session, sizeof(SessionNode))
        self.size += 1
        if live:
            self.live += 1
            self.schedule(self.size - 1)
        return self.size - 1

    cdef int32_t join(self, int32_t left, int32_t right) noexcept nogil:
        """One treap from two, all of whose sessions are in order."""
        if left == NO_ROW or right == NO_ROW:
            return max(left, right)
        if mix(left ^ SEED_LOW) > mix(right ^ SEED_LOW):
            self.at(left).later = self.join(self.at(left).later, right)
            return left
        self.at(right).earlier = self.join(left, self.at(right).earlier)
        return right

    cdef void split(
        self, int32_t root, int64_t time, bint by_end, int32_t* left, int32_t* right
    ) noexcept nogil:
        """To the left go the sessions that end by `time`; or, if not `by_end`, that start before it."""
        while root != NO_ROW:
            if self.at(root).end <= time if by_end else self.at(root).start < time:
                left[0], left = root, &self.at(root).later
                root = left[0]
            else:
                right[0], right = root, &self.at(root).earlier
                root = right[0]
        left[0] = right[0] = NO_ROW

    cdef int collect(self, int32_t root, int64_t start, int64_t end, Ints rows) except -1 nogil:
        """Append the sessions that overlap a span, in time order."""
        while root != NO_ROW:
            if self.at(root).start > start:
                self.collect(self.at(root).earlier, start, end, rows)
            if self.at(root).start < end and self.at(root).end > start:
                rows.append(root)
            root = self.at(root).later if self.at(root).end < end else NO_ROW
        return 0

    cdef int32_t place(self, int64_t owner, int64_t start, int64_t end, Ints joined) except -1 nogil:
        """`joined` is scratch."""
        cdef int32_t row, left, middle, right
        joined.length = 0
        self.collect(self.roots.items()[owner], start, end, joined)
        if joined.length:
            start = min(start, self.at(joined.items()[0]).start)
            end = max(end, self.at(joined.items()[joined.length - 1]).end)
        if joined.length == 1:
            row = joined.items()[0]
            self.at(row).start, self.at(row).end = start, end
            return self.at(row).tail
        row = self.new_row(owner, start, end, True)
        self.split(self.roots.items()[owner], start, True, &left, &middle)
        self.split(middle, end, False, &middle, &right)
        self.roots.items()[owner] = self.join(self.join(left, row), right)
        if joined.length:
            self.live -= joined.length
            joined.append(self.new_row(owner, start, end, False))
            self.chain(row, joined)
        return self.at(row).tail

    cdef void chain(self, int32_t row, Ints joined) noexcept nogil:
        cdef const int64_t* rows = joined.items()
        cdef Py_ssize_t at
        for at in range(joined.length - 1):
            self.at(rows[at]).live = False
            self.at(self.at(rows[at]).tail).next = self.at(rows[at + 1]).head
        self.at(row).head, self.at(row).tail = self.at(rows[0]).head, rows[joined.length - 1]

    cdef int list_merges(self, Py_ssize_t first_new, Ints targets, Ints sources) except -1 nogil:
        """Each chain goes straight to its open session, so no state is copied twice."""
        cdef Py_ssize_t row
        cdef int32_t link
        for row in range(first_new, self.size):
            link = self.at(row).head if self.at(row).live and self.at(row).head != row else NO_ROW
            while link != NO_ROW:
                targets.append(row)
                sources.append(link)
                link = self.at(link).next
            self.at(row).head = self.at(row).tail = row
        return 0

    cdef int32_t count(self, int64_t owner, int64_t start, int64_t end, bint whole) except -1 nogil:
        cdef int32_t row = self.roots.items()[owner]
        if whole or row == NO_ROW or not self.at(row).live or (
            self.at(row).start >= self.quota or self.at(row).end <= start
        ):
            row = self.new_row(owner, start if whole else 0, end, True)
            self.at(row).earlier, self.roots.items()[owner] = self.roots.items()[owner], row
        if not whole:
            self.at(row).start += 1
            if self.at(row).start == self.quota:
                self.at(row).end = start
                self.schedule(row)
        return row

    cdef int collect_groups(self, int32_t row, Ints rows) except -1 nogil:
        """Append the live groups from this one back. Closed ones are unlinked, so none is passed twice."""
        cdef int32_t* link
        while row != NO_ROW:
            if self.at(row).live:
                rows.append(row)
            link = &self.at(row).earlier
            while link[0] != NO_ROW and not self.at(link[0]).live:
                link[0] = self.at(link[0]).earlier
            row = link[0]
        return 0

    def assign(self, Ints owners not None, Ints starts not None, Ints ends, Py_ssize_t first):
        check_range(first, first + owners.length, starts.length)
        if ends is not None:
            check_range(first, first + owners.length, ends.length)
        owners.check_rows(0x7FFFFFFF)
        cdef Ints rows = new_ints(owners.length), targets = new_ints(0), sources = new_ints(0)
        cdef Ints joined = new_ints(0)
        cdef bint whole = ends is not None
        cdef Py_ssize_t at, first_new = self.size
        cdef int64_t owner, start, end
        with nogil:
            for at in range(owners.length):
                owner, start = owners.items()[at], starts.items()[first + at]
                end = ends.items()[first + at] if whole else min(min(start, END - 1) + self.gap, END)
                if start < BEGIN or end > END or start >= end and not self.quota:
                    with gil:
                        raise ValueError(f"{start} to {end} is not a session")
                while self.roots.length <= owner:
                    self.roots.append(NO_ROW)
                if self.quota:
                    rows.items()[at] = self.count(owner, start, end, whole)
                else:
                    rows.items()[at] = self.place(owner, start, end, joined)
            self.list_merges(first_new, targets, sources)
        rows.bound = self.size
        return rows, targets, sources

    def next_end(self):
        return (<Due*>self.heap.data).end if self.heap.size else END

    def close(self, int64_t watermark, Py_ssize_t limit):
        cdef Ints closed = new_ints(0)
        cdef SessionNode* session
        cdef Due due
        cdef int32_t left, right
        while self.heap.size and (<Due*>self.heap.data).end <= watermark and closed.length < limit:
            due = self.pop()
            session = self.at(due.row)
            if session.live and session.end > due.end:
                self.push(Due(session.end, due.order, due.row))
            elif session.live:
                session.live = False
                closed.append(due.row)
                if not self.quota:  # sessions close in order, so this is its owner's earliest
                    self.split(self.roots.items()[session.owner], session.end, True, &left, &right)
                    self.roots.items()[session.owner] = right
        self.live -= closed.length
        return closed

    def rows(self):
        cdef Ints rows = new_ints(0)
        cdef Py_ssize_t row
        for row in range(self.size):
            if self.at(row).live:
                rows.append(row)
        return rows

    def overlapping(self, Ints owners not None, Ints starts, Ints ends):
        cdef bint spans = starts is not None and ends is not None
        cdef Ints found = new_ints(0)
        cdef Py_ssize_t at
        cdef int64_t owner
        if spans and not self.quota:
            check_range(0, owners.length, min(starts.length, ends.length))
        for at in range(owners.length):
            owner = owners.items()[at]
            if 0 <= owner < self.roots.length and self.quota:
                self.collect_groups(self.roots.items()[owner], found)
            elif 0 <= owner < self.roots.length:
                self.collect(
                    self.roots.items()[owner],
                    starts.items()[at] if spans else BEGIN,
                    ends.items()[at] if spans else END,
                    found,
                )
        return Ints.of(sorted(set(found.tolist())))

    def describe(self, Ints rows not None):
        rows.check_rows(self.size)
        cdef Ints owners = new_ints(rows.length), starts = new_ints(rows.length), ends = new_ints(rows.length)
        cdef const SessionNode* session
        cdef Py_ssize_t at
        for at in range(rows.length):
            session = self.at(rows.items()[at])
            owners.items()[at] = session.owner
            starts.items()[at], ends.items()[at] = session.start, session.end
        return owners, starts, ends
