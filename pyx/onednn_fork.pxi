# oneDNN takes locks while it makes a primitive, and a forked child would inherit them held. So threads hold `making`
# for reading meanwhile, and a fork waits for them.

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_rwlock_t:
        pass
    int pthread_rwlock_init(pthread_rwlock_t*, const void*)
    int pthread_rwlock_rdlock(pthread_rwlock_t*)
    int pthread_rwlock_wrlock(pthread_rwlock_t*)
    int pthread_rwlock_unlock(pthread_rwlock_t*)
    int pthread_atfork(void (*)() noexcept nogil, void (*)() noexcept nogil, void (*)() noexcept nogil)

cdef pthread_rwlock_t making


cdef void bar_making() noexcept nogil:
    pthread_rwlock_wrlock(&making)


cdef void allow_making() noexcept nogil:
    pthread_rwlock_unlock(&making)


cdef void reset_making() noexcept nogil:
    pthread_rwlock_init(&making, NULL)


reset_making()
pthread_atfork(bar_making, allow_making, reset_making)
