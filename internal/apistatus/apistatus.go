// Package apistatus keeps a wrapped 404 from satisfying apierrors.IsNotFound,
// which client.IgnoreNotFound would turn into a success.
package apistatus

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// AsExceptStatus is errors.As, except that it finds no API status. It is for the
// As method of an error that has no Unwrap.
func AsExceptStatus(cause error, target any) bool {
	switch target.(type) {
	case *apierrors.APIStatus, **apierrors.StatusError:
		return false
	}
	return errors.As(cause, target)
}
