"""Turning source trees and sdists into wheels."""
