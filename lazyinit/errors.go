package lazyinit

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/safereconcile/safereconcile/internal/apistatus"
	"github.com/safereconcile/safereconcile/internal/text"
)

const (
	errorPrefix = "lazyinit: "
	// With the fixed words, these keep an error within an Event's 1 KiB.
	maxSubjectBytes = 200
	maxCauseBytes   = 700
)

// These errors say why a guard has no value. Test for them with [errors.Is]. Both
// errors.Is and [errors.As] also reach the cause. No error from a guard satisfies
// apierrors.IsNotFound, so client.IgnoreNotFound cannot turn one into success.
var (
	// ErrNotSynced means that the informer has not filled its cache yet, so it is
	// not known whether the credentials exist.
	ErrNotSynced = errors.New(errorPrefix + "not synced yet")
	// ErrNoCredentials means that the source was read, and the credentials do not exist.
	ErrNoCredentials = errors.New(errorPrefix + "credentials missing")
	// ErrSourceFailed means that the source could not be read. If the API server
	// refused the request, functions such as apierrors.IsForbidden work on the error.
	ErrSourceFailed = errors.New(errorPrefix + "cannot read credentials")
	// ErrBuildFailed means that the builder returned an error or nil, panicked,
	// exited its goroutine or timed out.
	ErrBuildFailed = errors.New(errorPrefix + "build failed")
	// ErrRejected comes with ErrBuildFailed when the builder used [Reject], or
	// when new values were invalidated again and again.
	ErrRejected = errors.New(errorPrefix + "credentials rejected")
	// ErrClosed means that the guard was closed, or its key forgotten.
	ErrClosed = errors.New(errorPrefix + "guard is closed")
)

var (
	errMisuse      = errors.New(errorPrefix + "misuse")
	errGaveUp      = errors.New(errorPrefix + "not ready yet")
	errCloseFailed = errors.New(errorPrefix + "closing the value failed")
)

// Reject marks a builder's error as meaning that the backend refused the credentials.
// Repeating such a login could lock the account. So the guard tries the same
// credentials three times, and then pauses for the time set by [WithRejectionPause].
//
// A builder that only returns another guard's rejection gets the ordinary backoff.
// Reject(nil) is nil.
func Reject(err error) error {
	if err == nil {
		return nil
	}
	return rejection{err}
}

type rejection struct{ error }

func (r rejection) Unwrap() error        { return r.error }
func (r rejection) Is(target error) bool { return target == ErrRejected }

// isOwn is errors.Is, except that it ignores a sentinel in another guard's error.
// That sentinel is about the other guard's credentials.
func isOwn(err, sentinel error) bool {
	var passedOn *failure
	return errors.Is(err, sentinel) && (!errors.As(err, &passedOn) || !passedOn.Is(sentinel))
}

func isRejection(err error) bool {
	return errors.As(err, new(rejection)) || isOwn(err, ErrRejected)
}

// RetryAfter returns how long to wait before calling the guard that returned err
// again. It returns 0 if waiting will not help, or if err is not from a guard. An
// earlier call costs nothing, and succeeds if the credentials have been fixed.
//
// A guard's errors also have the methods RetryAfter and ConditionReason. Package
// finalizer uses them to show such an error as a wait.
func RetryAfter(err error) time.Duration {
	var f *failure
	if errors.As(err, &f) {
		return f.retryAfter
	}
	return 0
}

// ConditionReason returns the reason for a status condition or an Event whose
// message is err. err is the result of calling a guard or a pool. Later versions may
// add reasons.
//
//	Ready                  err is nil
//	CredentialsNotSynced   ErrNotSynced
//	CredentialsMissing     ErrNoCredentials
//	CredentialsForbidden   ErrSourceFailed, for lack of RBAC
//	CredentialsUnreadable  any other ErrSourceFailed
//	CredentialsInvalid     a key is missing, empty or not text
//	CredentialsRejected    ErrRejected
//	ClientFailed           any other ErrBuildFailed
//	ClientNotReady         the caller's context ended first
//	ClientClosed           ErrClosed
//	InvalidConfiguration   a bad argument, such as a name that no Secret can have
//	Error                  anything else, such as the error of a Use callback
func ConditionReason(err error) string {
	var f *failure
	switch {
	case err == nil:
		return "Ready"
	case !errors.As(err, &f):
		return "Error"
	}
	return f.ConditionReason()
}

// RetryAfter lets other packages find the delay without importing this one.
func (f *failure) RetryAfter() time.Duration { return f.retryAfter }

// ConditionReason lets other packages find the reason without importing this one.
func (f *failure) ConditionReason() string {
	switch {
	case f.kind == ErrSourceFailed && apierrors.IsForbidden(f):
		return "CredentialsForbidden"
	case f.kind == ErrBuildFailed && errors.Is(f, ErrRejected):
		return "CredentialsRejected"
	case f.kind == ErrBuildFailed && errors.As(f, new(*keyError)):
		return "CredentialsInvalid"
	}
	return cmp.Or(conditionReasons[f.kind], "Error")
}

var conditionReasons = map[error]string{
	ErrNotSynced:     "CredentialsNotSynced",
	ErrNoCredentials: "CredentialsMissing",
	ErrSourceFailed:  "CredentialsUnreadable",
	ErrBuildFailed:   "ClientFailed",
	errGaveUp:        "ClientNotReady",
	ErrClosed:        "ClientClosed",
	errMisuse:        "InvalidConfiguration",
}

// failure is the type of every error that a guard makes. It has no Unwrap method,
// since that would let errors.As find a NotFound in the cause.
type failure struct {
	kind error
	// text leaves out retryAfter, or a condition that quotes it would keep changing.
	text string
	// cause is a function so that no printer can reach its text.
	cause      func() error
	retryAfter time.Duration
}

// newFailure makes the text "lazyinit: SUBJECT: KIND: CAUSE". cause must have been redacted.
func newFailure(subject string, kind, cause error) *failure {
	line := errorPrefix
	if subject != "" {
		line += text.OneLine(subject, maxSubjectBytes) + ": "
	}
	line += strings.TrimPrefix(kind.Error(), errorPrefix)
	if kind == ErrBuildFailed && isRejection(cause) {
		line += ": credentials rejected"
	}
	if cause != nil {
		// fmt survives a panic in Error. If the cause wraps kind, its words are not repeated.
		detail := strings.Replace(text.OneLine(fmt.Sprint(struct{ error }{cause}), maxCauseBytes), kind.Error(), "", 1)
		if detail = strings.Trim(strings.ReplaceAll(detail, errorPrefix, ""), ": "); detail != "" {
			line += ": " + detail
		}
	}
	return &failure{kind: kind, text: line, cause: func() error { return cause }}
}

func misuse(problem string) error { return newFailure("", errMisuse, errors.New(problem)) }

func (f failure) retryIn(d time.Duration) *failure {
	f.retryAfter = d
	return &f
}

func (f *failure) Error() string { return f.text }

func (f *failure) Is(target error) bool {
	return target == f.kind || errors.Is(f.cause(), target)
}

func (f *failure) As(target any) bool {
	if _, ok := target.(*rejection); ok {
		return false // The rejection has paused this guard. It must not pause one whose builder uses this one.
	}
	if f.kind == ErrSourceFailed && !apierrors.IsNotFound(f.cause()) {
		return errors.As(f.cause(), target) // This lets apierrors.IsForbidden work.
	}
	return apistatus.AsExceptStatus(f.cause(), target)
}
