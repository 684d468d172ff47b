package lazyinit

import (
	"cmp"
	"errors"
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

// Why a guard has no value. Test for these with [errors.Is], which also reaches
// the cause, as does [errors.As]. No error from a guard satisfies
// apierrors.IsNotFound, so client.IgnoreNotFound cannot turn one into success.
var (
	// ErrNotSynced means that the informer has yet to fill its cache, so nobody
	// knows whether the credentials exist.
	ErrNotSynced = errors.New(errorPrefix + "not synced yet")
	// ErrNoCredentials means that the source was read and they are not there.
	ErrNoCredentials = errors.New(errorPrefix + "credentials missing")
	// ErrSourceFailed means that the source could not be read. If the API server
	// refused, apierrors.IsForbidden and its like hold too.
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

// Reject marks a builder's error as the backend refusing these credentials.
// Trying them again could lock the account, so the guard tries three times
// and then makes the pause of [WithRejectionPause], unless they change.
// A builder that only passes on
// another guard's rejection gets the ordinary backoff. Reject(nil) is nil.
func Reject(err error) error {
	if err == nil {
		return nil
	}
	return rejection{err}
}

type rejection struct{ error }

func (r rejection) Unwrap() error        { return r.error }
func (r rejection) Is(target error) bool { return target == ErrRejected }

// says reports whether err itself says sentinel. If it passes on another guard's
// error, the sentinel is about that guard's credentials.
func says(err, sentinel error) bool {
	var passedOn *failure
	return errors.Is(err, sentinel) && (!errors.As(err, &passedOn) || !passedOn.Is(sentinel))
}

func isRejection(err error) bool {
	return errors.As(err, new(rejection)) || says(err, ErrRejected)
}

// RetryAfter returns how long after a guard returned err it is worth asking
// again. It is 0 if waiting will not help or err is not from a guard. Asking
// earlier costs nothing, and succeeds if the credentials were fixed meanwhile.
//
// A guard's errors also have the methods RetryAfter and ConditionReason, through
// which package finalizer shows them as a wait.
func RetryAfter(err error) time.Duration {
	var f *failure
	if errors.As(err, &f) {
		return f.retryAfter
	}
	return 0
}

// ConditionReason returns the reason for a status condition or an Event whose
// message is err, the result of a call of a guard or a pool. More may be added.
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

// failure is every error that a guard makes. It has no Unwrap, which would let
// errors.As find a NotFound in the cause.
type failure struct {
	kind error
	// text holds no countdown: a condition that quotes it must not keep changing.
	text string
	// cause is a function so that no printer can reach its text.
	cause      func() error
	retryAfter time.Duration
}

// newFailure reads "lazyinit: SUBJECT: KIND: CAUSE". cause must have been redacted.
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
		// A source may wrap the sentinel, whose words are already there.
		detail := strings.Replace(text.OneLine(textOf(cause), maxCauseBytes), kind.Error(), "", 1)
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
		return false // It has paused this guard, and must not pause one built on it.
	}
	if f.kind == ErrSourceFailed && !apierrors.IsNotFound(f.cause()) {
		return errors.As(f.cause(), target) // The API server's refusals get through.
	}
	return apistatus.AsExceptStatus(f.cause(), target)
}
